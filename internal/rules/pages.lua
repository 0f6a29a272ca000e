-- The verb inspect, which reads a lock a page at a time: first its waiters, then its holders.
-- A cursor says where a page starts. It is '' for the first, and nil after the last. Whoever
-- is there throughout is on at least one page, and the client drops the repeats.
local function loadPages()
  local PAGE, LISTING = 250, 3 -- the most entries on a page, and what each takes off the run's budget
  local LAPS = 10 -- how many times its size a walk may read before it gives up
  local pages = {}

  -- Redis orders equal scores by their members' bytes, and Lua's < goes by the locale.
  local function sortsAfter(a, b)
    for i = 1, #a do
      local x, y = string.byte(a, i), string.byte(b, i) or -1
      if x ~= y then return x > y end
    end
    return false
  end

  -- How many members come no later than this one, which need not be there any more.
  local function rankAfter(key, score, member)
    local rank, step = 0, 2 ^ 26
    while step >= 1 do
      local at = string.format('%d', rank + step - 1)
      local found = call('zrange', key, at, at, 'withscores')
      local its = tonumber(found[2] or '')
      if its and (its < score or its == score and not sortsAfter(found[1], member)) then rank = rank + step end
      step, spare = step / 2, spare - 1
    end
    return rank
  end

  -- Returns up to room members with positive scores, each followed by its score, and
  -- the position "<score> <member>" to go on from if there are more.
  local function slice(key, position, room)
    local items
    if position then
      local score, member = string.match(position, '^(%d+) (.*)$')
      local rank = rankAfter(key, tonumber(score), member)
      items = call('zrange', key, string.format('%d', rank), string.format('%d', rank + room), 'withscores')
    else
      items = call('zrangebyscore', key, '(0', '+inf', 'withscores', 'limit', '0', room + 1)
    end
    if #items <= 2 * room then return items end
    items[2 * room + 2], items[2 * room + 1] = nil, nil
    return items, string.format('%d ', tonumber(items[2 * room])) .. items[2 * room - 1]
  end

  function pages.charge(entries)
    spare = spare - entries * LISTING
  end

  function pages.size(key)
    return rankAfter(key, math.huge, '')
  end

  -- A page by HSCAN or ZSCAN, and the next cursor. Returns nothing if the command is refused.
  -- A run with other calls has no time for either, and the client asks again in one of its own.
  function pages.scan(command, key, cursor, room)
    if #ARGV > 5 then return {}, cursor end
    local reply = string.find(cursor, '^%d*$') and optional(command, key, cursor == '' and '0' or cursor, 'count', room)
    if reply then return reply[2], tostring(reply[1]) ~= '0' and reply[1] or nil end
  end

  -- The same for a set of leases, with commands that every user has. A renewal only moves a
  -- member ahead, so none is missed, but the walk ends only if it outruns the renewals.
  function pages.walk(key, cursor, room)
    local allowed, position = string.match(cursor, '^(%d+) (.*)$')
    local items, onward = slice(key, position, room)
    if not onward then return items end
    allowed = tonumber(allowed or LAPS * pages.size(key)) - room
    if allowed < 0 then error('the holders change faster than they can be listed without HSCAN and ZSCAN', 0) end
    return items, string.format('%d ', allowed) .. onward
  end

  -- Lists the waiters up to the newest that the first page saw, so that arrivals cannot
  -- keep it going. Returns how many places it read, and the next cursor.
  local function waiters(q, list, cursor, room)
    local newest, position = string.match(cursor, '^(%d+) (.*)$')
    local items, onward = slice(queue, position, room)
    for i = 1, #items, 2 do
      local stamp, need, owner = tonumber(items[i + 1]), q.waiter(items[i])
      if newest and stamp > tonumber(newest) then return (i - 1) / 2 end
      if need then list(owner, need, 0, stamp > 1 and math.max(micros - stamp, 0) or 0) end
    end
    if not onward then return #items / 2 end
    newest = newest or string.format('%d', tonumber(call('zrange', queue, '-1', '-1', 'withscores')[2]))
    return room, newest .. ' ' .. onward
  end

  -- A cursor among the holders starts with 'h'. docs/protocol.md lays out the reply.
  function pages.inspect(q, cursor)
    local reply, n, room = {0, 0, -1, ''}, 4, afford(PAGE, LISTING)
    local function list(owner, need, count, time)
      reply[n + 1], reply[n + 2], reply[n + 3], reply[n + 4], n = owner, need, count, time, n + 4
    end
    local holdersFrom = string.match(cursor, '^h(.*)$')
    if not holdersFrom then
      local read, onward = waiters(q, list, cursor, room)
      pages.charge(read)
      reply[1], room = math.floor((n - 4) / 4), math.floor(room - read)
      if room == 0 then
        reply[4] = onward or 'h'
        return reply
      end
    end
    local left, permits, onward = describe(list, pages, holdersFrom or '', room)
    reply[2], reply[3], reply[4] = left or 0, permits or -1, onward and 'h' .. onward or ''
    return reply
  end

  return pages
end
