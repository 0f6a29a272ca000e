-- One call is
--   KEYS  the lock, then its queue, its slot's fence counter and the rule's extra key;
--   ARGV  an order "<verb> <lease> <need> <a> <b>", the owner, and one more string.
-- docs/protocol.md gives each verb's arguments and reply.

-- What earlier calls of this group have learnt, for groups that are all on one lock.
local knownCounter, knownFence -- a counter, and its value
local knownEmpty               -- a queue that does not exist
local microsText

-- Reserves span fences. The counter covers a clock that steps back, and the
-- clock covers a counter that was lost.
local function fence(span, floor)
  local last = knownFence
  if counter ~= knownCounter then
    microsText = microsText or string.format('%d', micros)
    last = tonumber(call('set', counter, microsText, 'px', '3600000', 'get') or 0) or 0
  end
  local first = math.max(micros, last + 1, floor or 0)
  if first - micros > 1000 then span = 1 end
  last = first + span - 1
  if last > micros then
    call('set', counter, string.format('%d', last), 'px', string.format('%d', 3600001 + (last - micros) / 1000))
  end
  knownCounter, knownFence = counter, last
  return first, span
end

-- Issues fences, and records the grant unless the owner is in already.
local function admit(owner, need, ms)
  local first, span = fence(need == 'turn' and 64 or 1)
  if owner then enter(owner, need, ms) end
  return first, span
end

-- Publishes on Redisson's channel, and returns how many heard.
local function announce(message)
  local verb = ARGV[2] == 'cluster' and redis.REDIS_VERSION_NUM and 'spublish' or 'publish'
  local heard = try(verb, channel .. tagged(), message)
  return type(heard) == 'number' and heard or 0
end

local loaded
local function queued()
  loaded, knownEmpty = loaded or loadQueue(admit, announce), nil
  return loaded
end

local function noQueue()
  if queue ~= knownEmpty and call('exists', queue) == 1 then return false end
  knownEmpty = queue
  return true
end

local vacated = {}
if tidy then
  finish = function()
    for key, other in pairs(vacated) do
      lock, extra = key, other
      pcall(tidy) -- it only shortens an expiry
    end
  end
end

local function acquire(verb, owner, need, lease, at)
  local vacant = queue ~= knownEmpty and call('exists', lock, queue) == 0
  if (vacant or noQueue()) and not (hopeless and hopeless(need)) and not blocked(need, vacant) then
    local first, span = admit(owner, need, lease)
    return span == 1 and first or {1, first, span, 0}
  end
  return queued().seek(verb, owner, need, lease, at)
end

-- Keeping the lock for keep more ms renames the holder, so that late renewals miss it.
local function release(owner, need, lease, keep, tombstone)
  local found, message = leave(owner, need)
  if found and keep > 0 then enter(string.sub(owner, 1, 37) .. 'kept-' .. string.sub(owner, 38), need, keep) end
  if found and tidy and queue then vacated[lock] = extra end
  if queue and (tombstone > 0 or not noQueue()) then
    queued().depart(owner, need, lease, tombstone, message)
  elseif message then
    announce(message)
  end
  return found and 1 or 0
end

local function rare(verb, owner, need, lease, a, b, other)
  local q = queued()
  if verb == 'poll' then
    return q.seek(verb, owner, need, lease)
  elseif verb == 'swap' then
    local found, message = leave(other, need)
    q.purge()
    message = q.yield(message, need, true)
    local reply = q.seek('join', owner, need, lease, found and a or 0, true)
    q.announceIfOpen(message)
    reply[#reply + 1] = found and 1 or 0
    return reply
  elseif verb == 'count' then
    local found, message = recount(owner, a, b)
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
    if q.buried(owner) then return 0 end
    q.purge()
    describe() -- refuses a key of another kind
    resize(a)
    q.dismissHopeless()
    q.advance(nil, true)
    return 1
  elseif verb == 'inspect' then
    local reply = describe()
    table.insert(reply, 1, (#reply - 2) / 4)
    q.each(function(_, waiterNeed, waiter, stamp)
      local n = #reply
      reply[n + 1], reply[n + 2], reply[n + 3] = waiter, waiterNeed, stamp > 1 and math.max(micros - stamp, 0) or 0
    end)
    return reply
  end
  error('INVALID unknown verb', 0)
end

local orders = {}
local function run(k, width, a)
  local text, owner, other = ARGV[a + 1], ARGV[a + 2], ARGV[a + 3]
  local order = orders[text]
  if not order then
    local verb, lease, need, x, y = string.match(text, '^(%l+) (%d+) (%S+) (%S+) (%S+)$')
    order = {verb, lease, need, tonumber(x), tonumber(y)}
    orders[text] = order
  end
  local verb, lease, need = order[1], order[2], order[3]
  lock = KEYS[k + 1]
  if width == 1 then
    queue, counter, extra = nil, nil, other
  else
    queue, counter, extra = KEYS[k + 2], KEYS[k + 3], width == 4 and KEYS[k + 4] or nil
  end

  if verb == 'join' or verb == 'try' then
    return acquire(verb, owner, need, lease, order[4])
  elseif verb == 'release' then
    return release(owner, need, lease, order[4], order[5])
  elseif verb == 'renew' then
    if not holds(owner, need) then return 0 end
    return lease ~= '0' and extend(owner, need, lease) and 2 or 1
  end
  return rare(verb, owner, need, lease, order[4], order[5], other)
end
