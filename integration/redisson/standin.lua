-- What a Redisson client does to Redis, for RLock, RFairLock and RReadWriteLock.
-- It keeps Redisson's habits that can harm another client: expiries that are
-- set and not raised, and a read release that trusts the markers alone.
-- An acquire returns nothing on success, or else how many ms to sleep. A release
-- returns 0 if the owner holds nothing.
local lock, channel, queue, deadlines = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local operation, owner, publish, markerStem = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local lease, now = tonumber(ARGV[5]), tonumber(ARGV[6])
local call = redis.call
local FAIR_WAIT = 300000
local ops = {}

local function has(field) return call('hexists', lock, field) == 1 end

local function take(field, ms)
  local count = call('hincrby', lock, field, 1)
  call('pexpire', lock, ms)
  return count
end

-- Takes one off the count, and says whether that was the last.
local function drop(field)
  if call('hincrby', lock, field, -1) == 0 then return true end
  call('pexpire', lock, lease)
end

local function renew(field)
  return has(field) and call('pexpire', lock, lease) or 0
end

function ops.lock_acquire()
  if call('exists', lock) == 1 and not has(owner) then return call('pttl', lock) end
  take(owner, lease)
end

function ops.lock_release()
  if not has(owner) then return 0 end
  if drop(owner) then ops.lock_force() end
  return 1
end

function ops.lock_renew() return renew(owner) end

function ops.lock_force()
  if call('del', lock) == 0 then return 0 end
  call(publish, channel, 0)
  return 1
end

-- Drops the waiters at the head whose deadline has passed, and returns the next.
local function fairHead()
  local head = call('lindex', queue, 0)
  if not head or tonumber(call('zscore', deadlines, head)) > now then return head end
  call('lpop', queue)
  call('zrem', deadlines, head)
  return fairHead()
end

function ops.fair_acquire()
  local head = fairHead()
  if call('exists', lock) == 0 and (not head or head == owner) then
    call('lrem', queue, 1, owner)
    call('zrem', deadlines, owner)
    for _, waiter in ipairs(call('zrange', deadlines, 0, -1)) do call('zincrby', deadlines, -FAIR_WAIT, waiter) end
  elseif call('zscore', deadlines, owner) then
    return math.max(call('pttl', lock), 0)
  elseif not has(owner) then
    local last = call('lindex', queue, -1)
    local turn = last and tonumber(call('zscore', deadlines, last)) or now + call('pttl', lock)
    call('rpush', queue, owner)
    call('zadd', deadlines, turn + FAIR_WAIT, owner)
    return math.max(turn - now, 0)
  end
  take(owner, lease)
end

function ops.fair_release()
  local head = fairHead()
  if call('exists', lock) == 1 then
    if not has(owner) then return 0 end
    if not drop(owner) then return 1 end
    call('del', lock)
  end
  if head then call(publish, channel .. ':' .. head, 0) end
  return 1
end

ops.fair_renew = ops.lock_renew

local writer = owner .. ':write'

local function marker(reader, i) return markerStem .. ':' .. reader .. ':rwlock_timeout:' .. i end

local function mode() return call('hget', lock, 'mode') end

function ops.read_acquire()
  if mode() and mode() ~= 'read' and not has(writer) then return call('pttl', lock) end
  call('hsetnx', lock, 'mode', 'read')
  local count = take(owner, math.max(call('pttl', lock), lease))
  call('set', marker(owner, count), 1, 'px', lease)
end

function ops.read_release()
  if not has(owner) then return 0 end
  local count = call('hincrby', lock, owner, -1)
  if count == 0 then call('hdel', lock, owner) end
  call('del', marker(owner, count + 1))
  local longest, fields = 0, call('hgetall', lock)
  for f = 1, #fields, 2 do
    for i = 1, tonumber(fields[f + 1]) or 0 do longest = math.max(longest, call('pttl', marker(fields[f], i))) end
  end
  if longest > 0 then
    call('pexpire', lock, longest)
  elseif mode() ~= 'write' then
    ops.lock_force()
  end
  return 1
end

function ops.read_renew()
  for i = 1, tonumber(call('hget', lock, owner)) or 0 do call('pexpire', marker(owner, i), lease) end
  return renew(owner)
end

function ops.write_acquire()
  if mode() and not has(writer) then return call('pttl', lock) end
  local left = mode() and call('pttl', lock) or 0
  call('hset', lock, 'mode', 'write')
  take(writer, left + lease)
end

function ops.write_release()
  if not has(writer) then return 0 end
  if not drop(writer) then return 1 end
  call('hdel', lock, writer)
  if call('hlen', lock) == 1 then
    call('del', lock)
    call(publish, channel, 1)
  else
    call('hset', lock, 'mode', 'read')
  end
  return 1
end

function ops.write_renew() return renew(writer) end

return ops[operation]()
