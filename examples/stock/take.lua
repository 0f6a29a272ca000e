-- KEYS: the stock, and the set of orders that have a unit. ARGV: an order.
-- Returns 1 if the order has a unit, now or from before, and otherwise 0.
local stock, orders, order = KEYS[1], KEYS[2], ARGV[1]
if redis.call('sismember', orders, order) == 1 then return 1 end
if tonumber(redis.call('get', stock) or 0) <= 0 then return 0 end
redis.call('decr', stock)
redis.call('sadd', orders, order)
return 1
