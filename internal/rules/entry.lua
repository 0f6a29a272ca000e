-- A lock's script is put together as
--   this file, the rule's part for a free lock if it has one, and free.lua;
--   then, inside function load: prelude.lua, the rule, queue.lua, pages.lua, verbs.lua.
-- Redis builds every function anew for each run, which costs more than a free
-- lock's commands do. So what such a lock does not need is built on first use.
local call, try = redis.call, redis.pcall

-- The keys of the call being served. A call that declares only the lock gets
-- the name of its extra key from an argument.
local lock, queue, counter, extra

-- What a rule defines, besides what prelude.lua lists. An owner is a token; a
-- need says what it asks for. The first three may be in the part for a free lock.
local channel -- the stem of Redisson's channel, if the lock is shared with Redisson
local enter   -- (owner, need, ms): records a grant
local leave   -- (owner, need): whether owner was in, and what to tell Redisson
