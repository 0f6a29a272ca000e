-- Tries each command that the locks use, and returns those that are refused.
-- KEYS[1] is a throwaway key. As a string that expires, it makes the others
-- fail with WRONGTYPE once they have been let through.
local key, refused = KEYS[1], {}

local function allowed(name, ...)
  local reply = redis.pcall(name, ...)
  if type(reply) == 'table' and reply.err and not string.find(reply.err, 'WRONGTYPE', 1, true) then
    refused[#refused + 1] = string.upper(name)
  end
end

local written = redis.pcall('set', key, '1', 'px', '2000')
if written.err then return redis.error_reply(written.err .. ' (from SET)') end
allowed('time')
for name in string.gmatch('exists get pttl hkeys hlen', '%S+') do allowed(name, key) end
for name in string.gmatch('hdel hexists hget hmget zrem zscore', '%S+') do allowed(name, key, '1') end
for name in string.gmatch('hset hsetnx zadd zincrby zrange zrangebyscore zremrangebyscore', '%S+') do
  allowed(name, key, '1', '1')
end
allowed('pexpire', key, '2000')
allowed('del', key)
return refused
