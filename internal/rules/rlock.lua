-- What an rlock needs besides rlock_free.lua, once it is contended, renewed or re-entered.
function blocked()
  local left = remaining()
  if not left then return end
  local holder = call('hlen', lock) == 1 and call('hkeys', lock)[1]
  if not (holder and string.find(holder, OWNER)) then wrongKind('the hash is an rwlock or other data') end
  return left, holder
end

function holds(owner)
  return call('hexists', lock, owner) == 1
end

function extend(_, _, ms)
  prolong(lock, ms)
end

function recount(owner, count)
  if not holds(owner) then return end
  prolong(lock, 1) -- a full server lets HSET through only after another write
  call('hset', lock, owner, count)
  return true
end

function describe(list)
  local left, holder = blocked()
  if left then list(holder, 'one', countOf(holder), left) end
  return left
end
