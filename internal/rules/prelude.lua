-- What a rule can use, and what it defines besides what entry.lua lists.
local micros = known.micros or clock()
local now = math.floor(micros / 1000)
local unpack = table.unpack or unpack -- Lua 5.4 has only the first, and 5.1 only the second

--   blocked(need): nothing if need may enter, else ms to wait and a holder
--   holds(owner, need): whether owner is in
--   extend(owner, need, ms): makes a grant last at least ms, and always writes;
--     returns 2 if extendApart must follow, 3 if a call with every key should
--   describe(list, pages, cursor, room): calls list(field, need, count, ms left) for about room
--     holders from cursor on; returns the key's ms left, the stored permits, and the next cursor
local blocked, holds, extend, describe

-- A rule may leave these out.
--   recount(owner, exclusive, shared): sets the counts; returns like leave
--   impossible(need): why need can never enter
--   resize(permits): stores a limit, or removes it if negative
--   extendApart(owner, ms): the rest of extend, with the extra key as the lock
--   tidy(): runs once per group for each lock that was left
--   sharedNeed: the need whose holders let each other in, and keep all others out
local recount, impossible, resize, extendApart, tidy, sharedNeed

local OWNER = '^%x%x%x%x%x%x%x%x%-%x%x%x%x%-%x%x%x%x%-%x%x%x%x%-%x%x%x%x%x%x%x%x%x%x%x%x:.'

-- Redis serves nobody else during a run, so all its calls share one budget for work that
-- grows with the number of waiters or holders. A unit is about one command. Whoever does
-- such work takes it off spare, and leaves what does not fit to a later call.
-- Each call of the run has its own fixed work, which leaves less.
local spare = 1000 - 12 * (#ARGV - 2) / 3

-- How many items the run can still afford at cost units each. It is never under four, so
-- that every call makes progress, whatever the calls before it have spent.
local function afford(most, cost)
  return math.max(math.min(most, math.floor(spare / cost)), 4)
end

-- Runs a command that the minimal ACL does not have. Returns nothing if it is refused.
local function optional(...)
  local reply = try(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
end

local function wrongKind(what)
  error('WRONGKIND ' .. what, 0)
end

local function countOf(field)
  return tonumber(call('hget', lock, field)) or wrongKind('the hash has a field that holds no count')
end

-- Only a release moves an expiry earlier.
local function prolong(key, ms)
  local left = call('pttl', key)
  call('pexpire', key, left > tonumber(ms) and left or ms)
end

-- The ms that the lock's key has left, or nil if there is none.
local function remaining()
  local left = call('pttl', lock)
  if left == -1 then wrongKind('the key has no expiry') end
  return left >= 0 and left or nil
end
