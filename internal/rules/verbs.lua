-- The verbs, but for what free.lua does itself.
verbs = {}

local loaded
local knownEmpty -- a queue that an earlier call of this group found not to exist

local function queued()
  loaded, knownEmpty = loaded or loadQueue(), nil
  return loaded
end

local function noQueue()
  if queue ~= knownEmpty and call('exists', queue) == 1 then return false end
  knownEmpty = queue
  return true
end

local vacated = {}
finish = tidy and function()
  for key, other in pairs(vacated) do
    lock, extra = key, other
    pcall(tidy) -- it only shortens an expiry
  end
end

-- Returns nothing if the caller may simply enter, and otherwise its reply.
function verbs.contend(verb, owner, need, lease, at, life)
  if noQueue() and not (impossible and impossible(need)) and not blocked(need) then return end
  return queued().seek(verb, owner, need, lease, at, life)
end

-- Completes a release, and returns Redisson's message if it is still to be sent.
-- Keeping the lock for keep more ms renames the holder, so that late renewals miss it.
function verbs.depart(owner, need, lease, keep, tombstone, found, message)
  if keep > 0 then enter(string.sub(owner, 1, 37) .. 'kept-' .. string.sub(owner, 38), need, keep) end
  if found and tidy and queue then vacated[lock] = extra end
  if not queue or tombstone == 0 and noQueue() then return message end
  queued().depart(owner, need, lease, tombstone, message)
end

function verbs.serve(verb, owner, need, lease, a, b, other)
  if verb == 'renew' then
    local held = holds(owner, need)
    if held and lease ~= '0' then return extend(owner, need, lease) or 1 end
    refuseIfReplica(owner)
    return held and 1 or 0
  end
  local q = queued()
  if verb == 'poll' or verb == 'leave' then
    return q.seek(verb, owner, need, lease, 0, b)
  elseif verb == 'swap' then
    local found, message = leave(other, need)
    q.purge()
    message = q.yield(message, need, true)
    local reply = q.seek('join', owner, need, lease, found and a or 0, b, true)
    q.announceIfOpen(message)
    reply[#reply + 1] = found and 1 or 0
    return reply
  elseif verb == 'count' then
    local found, message = recount(owner, a, b)
    if not found then refuseIfReplica(owner) end
    if message then
      announce(message)
      if queue then q.purge() q.advance(nil, true) end
    end
    return found and 1 or 0
  elseif verb == 'apart' then
    return extendApart(owner, lease) and 1 or 0
  elseif verb == 'raise' then
    if not holds(owner, need) then return 0 end
    fence(1, a)
    return 1
  elseif verb == 'resize' then
    if q.hasTombstone(owner) then return 0 end
    q.purge()
    resize(a)
    q.dismissImpossible()
    q.advance(nil, true)
    return 1
  elseif verb == 'inspect' then
    return loadPages().inspect(q, owner)
  end
  error('INVALID unknown verb', 0)
end
