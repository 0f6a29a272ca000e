-- What every lock script starts with. After it come a rule, queue.lua and verbs.lua.
local call, try = redis.call, redis.pcall

-- The keys of the call being served. A call that declares only the lock gets
-- the name of its extra key from an argument.
local lock, queue, counter, extra

local time = call('time')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- What a rule defines. An owner is a token; a need says what it asks for.
local channel  -- the stem of Redisson's channel, if the lock is shared with Redisson
local blocked  -- (need, vacant): nothing if need may enter, else ms to wait and a holder
local holds    -- (owner, need): whether owner is in
local enter    -- (owner, need, ms): records a grant
local extend   -- (owner, need, ms): makes a grant last at least ms, and always writes;
               -- true if the extra key is on another node, and so needs extendApart
local leave    -- (owner, need): whether owner was in, and what to tell Redisson
local describe -- (): {ms left, permits, then for each holder: field, need, count, ms left}
local recount  -- optional (owner, exclusive, shared): sets the counts; returns like leave
local hopeless -- optional (need): why need can never enter
local resize   -- optional (permits): stores a limit, or removes it if negative
local extendApart -- optional (owner, ms): the rest of extend, with the extra key as the lock
local tidy     -- optional (): runs once per group for each lock that was left

local OWNER = '^%x%x%x%x%x%x%x%x%-%x%x%x%x%-%x%x%x%x%-%x%x%x%x%-%x%x%x%x%x%x%x%x%x%x%x%x:.'

local function wrongKind(what)
  error('WRONGKIND ' .. what, 0)
end

local function countOf(field)
  return tonumber(call('hget', lock, field)) or wrongKind('the hash has a field that holds no count')
end

-- Redisson's name for something that belongs to the lock.
local function tagged()
  return string.find(lock, '{', 1, true) and lock or '{' .. lock .. '}'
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
