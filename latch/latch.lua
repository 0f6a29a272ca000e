-- One call is
--   KEYS  the latch;
--   ARGV  an order "<verb> <born> <round> <count> <ttl> <time>", a token, and the channel.
-- time is the deadline of a set, and how long a latch stays after its last down.
-- It returns {outcome, born, round, count, time left, now}, with born 0 if there is
-- no latch. The outcome of a set is 1 if the token set it, or -1 if it came too
-- late, and otherwise 0. Times are milliseconds.
--
-- The hash has "latch", which is "<born> <round> <count> <ttl>"; "setters", the
-- tokens that set its last rounds; and a field for each count of the open round.
-- born tells one life of the key from the next. A write names the born and round
-- that its caller read, so that however late it lands, it touches no other.
local call, format = redis.call, string.format

local SETTERS = 512 -- characters: about ten tokens
local SMALL = 128 -- the most fields that are deleted in place

local time = call('time')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

local function load(key)
  local left = call('pttl', key)
  if left == -2 then return {born = 0, round = 0, count = 0, left = 0, setters = ''} end
  local fields = call('hmget', key, 'latch', 'setters')
  local born, round, count, ttl = string.match(fields[1] or '', '^(%d+) (%d+) (%d+) (%d+)$')
  if left == -1 or not (born and fields[2]) then error('WRONGKIND it is not a latch', 0) end
  return {born = tonumber(born), round = tonumber(round), count = tonumber(count), ttl = tonumber(ttl),
    left = left, setters = fields[2]}
end

local function touch(key, s)
  call('pexpire', key, format('%d', math.max(s.left, 1)))
end

local function save(key, s, ...)
  call('hset', key, 'latch', format('%d %d %d %d', s.born, s.round, s.count, s.ttl), 'setters', s.setters, ...)
  touch(key, s)
end

-- A late copy finds the latch that its first copy set, or else is past its deadline.
local function set(s, token, current, count, ttl, deadline)
  if string.find(s.setters, token .. ' ', 1, true) then return 1 end
  if s.born > 0 and not (current and s.count == 0) then return 0 end
  if now >= deadline then return -1 end
  if s.born == 0 then s.born = micros end
  s.round, s.count, s.ttl, s.left = s.round + 1, count, ttl, ttl
  s.setters = string.sub(token .. ' ' .. s.setters, 1, SETTERS)
  return 1
end

-- UNLINK frees a large hash in the background. The minimal ACL does not have it.
local function clear(key)
  if call('hlen', key) <= SMALL or redis.pcall('unlink', key) ~= 1 then call('del', key) end
end

local function down(key, s, token, current, linger, channel)
  if not current or s.count == 0 or call('hexists', key, token) == 1 then return save(key, s) end
  s.count, s.left = s.count - 1, s.ttl
  if s.count > 0 then return save(key, s, token, '') end
  s.left = math.max(s.ttl, linger)
  clear(key) -- at zero no count can repeat, so their fields go
  save(key, s)
  redis.pcall('publish', channel, '0')
end

-- Every set and down writes, so that waiting for replicas covers what an earlier
-- copy wrote, and so that a demoted primary refuses it.
local function run(k, _, a)
  local key, token, channel = KEYS[k + 1], ARGV[a + 2], ARGV[a + 3]
  local verb, born, round, count, ttl, moment = string.match(ARGV[a + 1], '^(%l+) (%d+) (%d+) (%d+) (%d+) (%d+)$')
  local s, outcome = load(key), 0
  local current = s.born == tonumber(born) and s.round == tonumber(round)
  if verb == 'set' then
    outcome = set(s, token, current, tonumber(count), tonumber(ttl), tonumber(moment))
    if outcome == 1 then save(key, s) else touch(key, s) end
  elseif verb == 'down' and s.born == tonumber(born) then
    down(key, s, token, current, tonumber(moment), channel)
  elseif verb == 'down' then
    touch(key, s)
  end
  return {outcome, s.born, s.round, s.count, s.left, now}
end
