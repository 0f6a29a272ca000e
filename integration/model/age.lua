-- Moves one lock's deadlines, so that the model's clock is the one that counts:
-- back by ARGV[1] ms, and forward by the real time since ARGV[2].
-- KEYS are the lock, its queue and its extra key; the server has no other lock.
-- Publishes an end mark on the channel ARGV[3], and returns
--   {now, the lock's fields or members, then each key and its PTTL}.
local call = redis.call
local lock, queue, extra = KEYS[1], KEYS[2], KEYS[3]
local time = call('time')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local shift = now - (tonumber(ARGV[2]) or now) - ARGV[1]

local function move(key, from, to, by)
  if call('type', key).ok ~= 'zset' then return end
  for _, member in ipairs(call('zrangebyscore', key, from, to)) do call('zincrby', key, by, member) end
end
move(lock, '(0', '+inf', shift)
move(extra, '(0', '+inf', shift)
move(queue, '-inf', '(0', -shift)

local reply = {now, {}}
for _, key in ipairs(call('keys', '*')) do
  local left = call('pttl', key)
  if left >= 0 then
    left = math.max(left + shift, 0)
    call('pexpire', key, left)
  end
  if left ~= 0 then
    reply[#reply + 1] = key
    reply[#reply + 1] = left
  end
end

local kind = call('type', lock).ok
if kind == 'hash' then reply[2] = call('hkeys', lock) end
if kind == 'zset' then reply[2] = call('zrange', lock, 0, -1) end
call('publish', ARGV[3], 'end')
return reply
