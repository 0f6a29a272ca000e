-- One call is
--   KEYS  the lock, then its queue, its slot's fence counter and the rule's extra key;
--   ARGV  an operation "<verb> <lease> <need> <a> <b>", the owner, and one more string.
-- docs/protocol.md gives each verb's arguments and reply. This file takes and
-- releases a lock that nobody else wants, and leaves all else to verbs.lua.
local load, verbs

-- A rule with no part for a free lock has more to see to, even when nobody else is there.
local hasFreePath = enter ~= nil

-- What this run has learnt: parsed operations by their text, the server's clock, and
-- the latest counter with its value.
local known = {micros = false, text = false, counter = false, fence = false}

local function clock()
  local time = call('time')
  known.micros = time[1] * 1000000 + time[2]
  return known.micros
end

-- Reserves span fences. The counter covers a clock that steps back, and the
-- clock covers a counter that was lost.
local function fence(span, floor)
  local micros, last = known.micros or clock(), known.fence
  if counter ~= known.counter then
    known.text = known.text or string.format('%d', micros)
    last = tonumber(call('set', counter, known.text, 'px', '3600000', 'get') or 0) or 0
  end
  local first = math.max(micros, last + 1, floor or 0)
  if first - micros > 1000 then span = 1 end
  last = first + span - 1
  if last > micros then
    call('set', counter, string.format('%d', last), 'px', string.format('%d', 3600001 + math.floor((last - micros) / 1000)))
  end
  known.counter, known.fence = counter, last
  return first, span
end

-- Issues fences, and records the grant unless the owner is in already.
local function admit(owner, need, ms)
  local first, span = fence(need == 'turn' and 64 or 1)
  if owner then enter(owner, need, ms) end
  return first, span
end

-- Redisson's name for something that belongs to the lock.
local function tagged(stem)
  return string.find(lock, '{', 1, true) and stem .. lock or stem .. '{' .. lock .. '}'
end

-- Publishes on Redisson's channel, and returns how many heard.
local function announce(message)
  local heard = try(ARGV[2] == 'cluster' and redis.REDIS_VERSION_NUM and 'spublish' or 'publish', tagged(channel), message)
  return type(heard) == 'number' and heard or 0
end

-- A primary that has been demoted answers reads from a copy that may be out of date, and
-- go-redis keeps the connection until it sees a write refused. No hash has this field.
local function refuseIfReplica(owner)
  local reply = try('hdel', lock, 'not ' .. owner)
  if type(reply) == 'table' and string.find(reply.err, 'READONLY', 1, true) then error(reply.err, 0) end
end

local function run(k, width, a)
  local text, owner, other = ARGV[a + 1], ARGV[a + 2], ARGV[a + 3]
  local operation = known[text]
  if not operation then
    operation = {string.match(text, '^(%l+) (%d+) (%S+) (%S+) (%S+)$')}
    operation[4], operation[5], known[text] = operation[4] + 0, operation[5] + 0, operation
  end
  local verb, lease, need, x, y = operation[1], operation[2], operation[3], operation[4], operation[5]
  lock = KEYS[k + 1]
  if width == 1 then
    queue, counter, extra = nil, nil, other
  else
    queue, counter, extra = KEYS[k + 2], KEYS[k + 3], width == 4 and KEYS[k + 4] or nil
  end

  if verb == 'join' or verb == 'try' then
    if not (hasFreePath and call('exists', lock, queue) == 0) then
      local refusal = (verbs or load()).contend(verb, owner, need, lease, x, y)
      if refusal then return refusal end
    end
    local first, span = admit(owner, need, lease)
    return span == 1 and first or {1, first, span, 0}
  elseif verb == 'release' then
    if not leave then load() end
    local found, message = leave(owner, need)
    if not found then refuseIfReplica(owner) end
    if not hasFreePath or x + y > 0 or queue and call('exists', queue) == 1 then
      message = (verbs or load()).depart(owner, need, lease, found and x or 0, y, found, message)
    end
    if message then announce(message) end
    return found and 1 or 0
  end
  return (verbs or load()).serve(verb, owner, need, lease, x, y, other)
end
