-- Readers share and a writer excludes, in Redisson's hash:
--   mode -> read or write, <owner> -> read count, <owner>:write -> write count.
-- Redisson keeps a reader's lease in marker keys, and finds the longest by
-- reading them all. We write the markers for its sake, and keep our readers'
-- leases in a sorted set, the extra key: owner -> millisecond of expiry.
channel, sharedNeed = 'redisson_rwlock:', 'read'

local FEW = 16 -- the most holders that a release looks through
local SMALL = 128 -- the most entries of a key that is read or deleted whole
local MARKERS = 4 -- the most that one of our readers has. They last equally long, and only the longest counts.

-- A lock that a reader has entered in this group, and the lease that it asked
-- for. The next reader need not check the hash or prolong it again.
local open, openFor

-- A user whose rights end at the prefix cannot touch markers, and needs none.
local function marker(verb, owner, i, ...)
  return try(verb, tagged('') .. ':' .. owner .. ':rwlock_timeout:' .. i, ...)
end

local function fieldsOf(owner)
  local values = call('hmget', lock, owner, owner .. ':write')
  return tonumber(values[1] or 0), values[2]
end

-- Returns the owners among every step-th item, and refuses a field that is none.
local function ownersIn(items, step, most)
  local owners = {}
  for i = 1, math.min(#items, most * step), step do
    if items[i] ~= 'mode' then
      if not string.find(items[i], OWNER) then wrongKind('the hash has a field that is no owner') end
      owners[#owners + 1] = items[i]
    end
  end
  if #items == 1 and #owners == 0 then wrongKind('the hash has no owner') end
  return owners
end

-- All the holders of a small hash, and enough of a large one to tell it from other data.
local sampled, sample -- the latest large hash, and those holders
local function someHolders()
  if lock == sampled then return sample end
  local size = call('hlen', lock)
  local scan = size > SMALL and optional('hscan', lock, '0', 'count', FEW)
  local most = afford(SMALL, 1)
  local owners = scan and ownersIn(scan[2], 2, most) or ownersIn(call('hkeys', lock), 1, most)
  spare = spare - math.min(size, SMALL)
  if size > SMALL then sampled, sample = lock, owners end
  return owners
end

local function modeOf()
  local mode = call('hget', lock, 'mode')
  if mode ~= 'read' and mode ~= 'write' then wrongKind('the hash has no read or write mode') end
  return mode
end

-- Nothing if the set has no such reader, or is on another node.
local function expiryOf(owner)
  local score = try('zscore', extra, owner)
  return score and type(score) ~= 'table' and tonumber(score) or nil -- Dragonfly gives a number, and Redis a string
end

-- The ms that a reader has left, or nil if that cannot be known.
local function leaseOf(owner)
  local expiry = expiryOf(owner)
  if expiry then return expiry - now end
  local longest, count = 0, countOf(owner)
  if count > 1 and count > spare then return end
  spare = spare - (count - 1)
  for i = 1, count do
    local left = marker('pttl', owner, i)
    if type(left) ~= 'number' or left == -1 then return end
    longest = math.max(longest, left)
  end
  return longest
end

-- Removes the lock if nobody is left in it, and says whether it did.
local function close()
  if call('hlen', lock) > 1 then return false end
  open, sampled = nil, nil
  call('del', lock)
  return true
end

-- Removes the leases of readers whose hash has gone. Those that have to stay keep
-- nobody out, since only the hash says who is in.
local function dropLeases()
  if not call('zrange', extra, SMALL, SMALL)[1] then return call('del', extra) end
  if optional('unlink', extra) then return end
  local owners = call('zrange', extra, '0', afford(SMALL, 1) - 1)
  call('zrem', extra, unpack(owners))
  spare = spare - #owners
end

local function reap()
  local lapsed = call('zrangebyscore', extra, '-inf', now - 1, 'limit', '0', afford(500, 2))
  if #lapsed == 0 then return false end
  spare = spare - 2 * #lapsed
  call('hdel', lock, unpack(lapsed))
  call('zrem', extra, unpack(lapsed))
  return close()
end

function blocked(need)
  if need == 'read' and lock == open then return end
  local left = remaining()
  if not left then return end
  if modeOf() == 'write' then
    for _, field in ipairs(someHolders()) do
      if string.sub(field, -6) == ':write' then return left, field end
    end
    return left, ''
  end
  if need == 'read' then
    if call('exists', extra) == 0 then someHolders() end
    return
  end
  if reap() then return end
  local last = call('zrange', extra, '-1', '-1', 'withscores')
  if last[1] then return math.min(left, math.max(last[2] - now, 0)), last[1] end
  return left, someHolders()[1] or ''
end

function holds(owner)
  local reads, writes = fieldsOf(owner)
  return reads > 0 or writes
end

local function lease(owner, ms, covered)
  call('zadd', extra, 'gt', string.format('%d', now + ms), owner)
  if not covered then prolong(extra, ms) end
end

function enter(owner, need, ms)
  local first = lock ~= open and call('hsetnx', lock, 'mode', need) == 1
  if first and call('exists', extra) == 1 then dropLeases() end
  call('hsetnx', lock, need == 'write' and owner .. ':write' or owner, '1')
  local covered = lock == open and ms == openFor
  if first then call('pexpire', lock, ms) elseif not covered then prolong(lock, ms) end
  if need == 'read' then
    lease(owner, ms, covered)
    marker('set', owner, '1', '1', 'px', ms)
    open, openFor = lock, ms
  end
end

-- A call that declares no queue may be in a cluster whose slot is migrating. It
-- creates no key, since that could put a second copy on the other side.
function extend(owner, _, ms)
  prolong(lock, ms)
  local reads, writes = fieldsOf(owner)
  if reads == 0 then return end
  local expiry = expiryOf(owner)
  ms = math.max(tonumber(ms), writes and call('pttl', lock) or (expiry or now) - now)
  local nowhereElse, undone = queue or expiry and expiry <= now, nil
  for i = 1, math.min(reads, MARKERS) do
    if marker('pexpire', owner, i, ms) == 0 then
      if nowhereElse then marker('set', owner, i, '1', 'px', ms) else undone = 3 end
    end
  end
  if writes then return undone end
  if not (expiry or queue) then return 2 end
  lease(owner, ms)
  return undone
end

function extendApart(owner, ms)
  extra = lock
  if not expiryOf(owner) then return end
  prolong(extra, ms) -- first, since a full server lets ZADD through only after another write
  lease(owner, ms, true)
  return true
end

function leave(owner)
  owner = string.gsub(owner, ':write$', '')
  local reads, writes = fieldsOf(owner)
  if reads == 0 and not writes then return end
  call('hdel', lock, owner, owner .. ':write')
  for i = 1, math.min(reads, MARKERS) do marker('del', owner, i) end
  if reads > 0 then try('zrem', extra, owner) end
  if close() then return true, writes and '1' or '0' end
  return true
end

function recount(owner, writeCount, readCount)
  local reads, writes = fieldsOf(owner)
  if reads == 0 and not writes then return end
  if writeCount > 0 and not writes then return true end -- sent before the downgrade
  prolong(lock, 1) -- a full server lets HSET through only after another write
  local left = math.max(not writes and expiryOf(owner) and leaseOf(owner) or call('pttl', lock), 1)
  if writes and writeCount == 0 then lease(owner, left) end
  -- As in extend, a call with no queue leaves new markers to the next renewal. A
  -- downgrade cannot wait for that: Redisson's readers may enter and leave at once.
  if queue or writes and writeCount == 0 then
    for i = writes and 1 or reads + 1, math.min(readCount, MARKERS) do marker('set', owner, i, '1', 'px', left) end
  end
  for i = readCount + 1, math.min(reads, MARKERS) do marker('del', owner, i) end
  if readCount > 0 then call('hset', lock, owner, readCount) else call('hdel', lock, owner) end
  if writeCount > 0 then
    call('hset', lock, owner .. ':write', writeCount)
  elseif writes then
    call('hdel', lock, owner .. ':write')
    call('hset', lock, 'mode', 'read')
    return true, '1'
  end
  return true
end

-- Fits the expiry to the readers who are left, since Redisson's writers wait it out.
function tidy()
  local mode, leasesLeft = call('hget', lock, 'mode'), call('pttl', extra)
  if not mode and leasesLeft ~= -2 then return dropLeases() end
  if leasesLeft == -1 then prolong(extra, call('pttl', lock)) end -- emptied and refilled in this group
  if mode ~= 'read' or reap() or call('hlen', lock) > afford(FEW, 3) + 1 then return end
  local longest = 0
  for _, owner in ipairs(ownersIn(call('hkeys', lock), 1, math.huge)) do
    longest, spare = math.max(longest, leaseOf(owner) or math.huge), spare - 3
  end
  if longest < call('pttl', lock) then
    call('pexpire', lock, longest + 1)
    call('pexpire', extra, longest + 1)
  end
end

function describe(list, pages, cursor, room)
  local left = remaining()
  if not left then return end
  local reading, size, items, onward = modeOf() == 'read', call('hlen', lock) - 1, nil, nil
  if size > room then
    items, onward = pages.scan('hscan', lock, cursor, room)
    -- Without HSCAN our readers are found by their leases, and Redisson's only by reading the whole hash.
    if not items and (cursor ~= '' or pages.size(extra) >= size) then items, onward = pages.walk(extra, cursor, room) end
  end
  local fields = ownersIn(items or call('hkeys', lock), items and 2 or 1, math.huge)
  pages.charge(#fields)
  for _, field in ipairs(fields) do
    local ms = call('hexists', lock, field) == 0 and 0 or reading and leaseOf(field) or left
    if ms > 0 then list(field, string.sub(field, -6) == ':write' and 'write' or 'read', countOf(field), math.min(ms, left)) end
  end
  return left, nil, onward
end
