-- Permits with leases, in one sorted set, so that a renewal needs no other key:
--   "<weight> <owner>"   scored by the millisecond at which its lease ends;
--   "keyhold:semaphore"  scored by minus the weight that is taken.
-- A need is "<weight>/<permits>". The extra key, if it exists, replaces the permits.
local TAKEN = 'keyhold:semaphore'

-- What earlier calls of this group have learnt, for groups that are all on one semaphore.
local knownExtra, knownLimit          -- a limit's key, and its value or false
local knownLock, knownTaken, knownFor -- a set, its taken weight, and a lease that it outlasts

local function weightOf(text)
  return tonumber(string.match(text, '^%d+'))
end

local function member(owner, need)
  return string.match(need, '^%d+') .. ' ' .. owner
end

local function limitFor(need)
  if extra ~= knownExtra then knownExtra, knownLimit = extra, call('get', extra) end
  return tonumber(knownLimit or string.match(need, '%d+$'))
end

local function taken()
  local score = call('zscore', lock, TAKEN)
  if not score then wrongKind('the sorted set is no semaphore') end
  return -tonumber(score)
end

-- Returns the weight that is still taken, and removes the set with the last of it.
local function giveBack(weight)
  local rest = -tonumber(call('zincrby', lock, string.format('%d', weight), TAKEN))
  if lock == knownLock then knownTaken = rest end
  if rest <= 0 then
    knownLock = nil
    call('zrem', lock, TAKEN)
  end
  return rest
end

local function reap()
  local lapsed, weight = call('zrangebyscore', lock, '(0', now - 1, 'limit', '0', afford(500, 1)), 0
  if #lapsed == 0 then return end
  spare = spare - #lapsed
  for _, holder in ipairs(lapsed) do weight = weight + weightOf(holder) end
  call('zrem', lock, unpack(lapsed))
  return giveBack(weight)
end

function impossible(need)
  local limit, weight = limitFor(need), weightOf(need)
  if limit > 0 and weight > limit then
    return string.format('a weight of %d is above the %d permits', weight, limit)
  end
end

function blocked(need)
  local room = limitFor(need) - weightOf(need)
  local used = lock == knownLock and knownTaken or remaining() and taken() or 0
  if used > room and used > 0 then used = reap() or used end
  if used <= room then return end
  local first = call('zrangebyscore', lock, '(0', '+inf', 'withscores', 'limit', '0', '1')
  if not first[1] then return 3600000, '' end -- the limit is 0
  return math.max(first[2] - now, 0), string.match(first[1], ' (.*)$')
end

function holds(owner, need)
  return call('zscore', lock, member(owner, need))
end

function enter(owner, need, ms)
  local added = call('zadd', lock, 'gt', string.format('%d', now + ms), member(owner, need))
  local total = -tonumber(call('zincrby', lock, string.format('%d', -added * weightOf(need)), TAKEN))
  if lock ~= knownLock or ms ~= knownFor then prolong(lock, ms) end
  knownLock, knownTaken, knownFor = lock, total, ms
end

function extend(owner, need, ms)
  prolong(lock, ms) -- first, since a full server lets ZADD through only after another write
  call('zadd', lock, 'gt', now + ms, member(owner, need))
end

function leave(owner, need)
  if call('zrem', lock, member(owner, need)) == 0 then return end
  giveBack(weightOf(need))
  return true
end

function tidy()
  local last = call('zrange', lock, '-1', '-1', 'withscores')[2]
  if not last then return end
  reap()
  call('pexpire', lock, math.max(last - now, 0) + 1)
end

function resize(permits)
  if remaining() then taken() end -- refuses a key of another kind
  knownExtra = nil
  if permits < 0 then call('del', extra) else call('set', extra, permits) end
end

function describe(list, pages, cursor, room)
  local left, permits = remaining(), tonumber(call('get', extra) or -1)
  if not (left and taken()) then return left, permits end
  local members, onward
  if cursor == '' then members = call('zrangebyscore', lock, now, '+inf', 'withscores', 'limit', '0', room + 1) end
  pages.charge(members and #members / 2 or room)
  if not members or #members > 2 * room then members, onward = pages.scan('zscan', lock, cursor, room) end
  if not members then members, onward = pages.walk(lock, cursor, room) end
  for i = 1, #members, 2 do
    local ms, weight, owner = members[i + 1] - now, string.match(members[i], '^(%d+) (.*)$')
    if ms >= 0 then list(owner, weight, 1, ms) end
  end
  return left, permits, onward
end
