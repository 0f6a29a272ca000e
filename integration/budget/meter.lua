-- Goes before a script, and counts the work of its run: each command, and each item that
-- one is given, returns or frees. The sorted set "app:meter" keeps the highest counts.
local real, commands, items = redis, 0, 0

local function size(reply)
  if type(reply) ~= 'table' then return 0 end
  local n = #reply
  for _, item in ipairs(reply) do n = n + size(item) end
  return n
end

local function entries(key)
  local fields = real.pcall('hlen', key)
  return type(fields) == 'number' and fields or size(real.pcall('zrange', key, 0, -1))
end

local function counting(run)
  return function(name, ...)
    commands, items = commands + 1, items + select('#', ...)
    if name == 'del' then items = items + entries(...) end
    local reply = run(name, ...)
    items = items + (name == 'zremrangebyscore' and reply or size(reply))
    return reply
  end
end

local redis = {call = counting(real.call), pcall = counting(real.pcall), error_reply = real.error_reply}

local function metered(script)
  local reply = script()
  real.call('zadd', 'app:meter', 'gt', commands, 'commands', items, 'items')
  return reply
end
