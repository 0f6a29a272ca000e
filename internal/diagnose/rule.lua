-- The least that makes a lock, so that the shared scripts can be tried out.
function blocked()
  return remaining(), ''
end

function holds(owner)
  return call('get', lock) == owner
end

function enter(owner, _, ms)
  call('set', lock, owner, 'px', ms)
end

function extend(_, _, ms)
  prolong(lock, ms)
end

function leave(owner)
  return holds(owner) and call('del', lock) == 1
end
