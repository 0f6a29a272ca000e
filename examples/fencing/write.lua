-- KEYS: a document. ARGV: the writer's fence, and the text.
-- Returns 0, and writes nothing, if a higher fence has written before.
local document, fence, text = KEYS[1], ARGV[1], ARGV[2]
if tonumber(fence) < tonumber(redis.call('hget', document, 'fence') or 0) then return 0 end
redis.call('hset', document, 'fence', fence, 'text', text)
return 1
