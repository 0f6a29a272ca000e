-- One holder at a time, in Redisson's hash: owner -> count, with the lease as
-- the key's expiry. While the key exists the lock is taken.
-- This is all that a free lock needs. rlock.lua has the rest.
channel = 'redisson_lock__channel:'

function enter(owner, _, ms)
  call('hset', lock, owner, '1')
  call('pexpire', lock, ms)
end

function leave(owner)
  if call('hdel', lock, owner) == 1 then return true, '0' end
end
