-- One call is
--   KEYS  the election's term key, which holds "<term> <owner>";
--   ARGV  a verb, "<term> <owner>", and for announce the milliseconds to keep it.
-- It returns {term, owner} as the call found them, or {}.
-- Terms rise, so a late call of an earlier leader changes nothing.
local function run(k, _, a)
  local key, verb, mine, ms = KEYS[k + 1], ARGV[a + 1], ARGV[a + 2], ARGV[a + 3]
  local stored = redis.call('get', key)
  local term, owner = string.match(stored or '', '^(%d+) (.+)$')
  if stored and not term then error('WRONGKIND the term key holds other data', 0) end
  if verb == 'announce' and tonumber(term or 0) <= tonumber(string.match(mine, '^%d+')) then
    redis.call('set', key, mine, 'px', ms)
  elseif verb == 'retire' and stored == mine then
    redis.call('del', key)
  end
  return term and {tonumber(term), owner} or {}
end
