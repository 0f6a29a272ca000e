-- The queue of one lock is a sorted set. Its members are
--   places   "<lease> <need> <owner>", scored by arrival in microseconds;
--   marks    scored by minus the millisecond at which they lapse:
--     "@<series>" the places whose owner starts with "<series>." are alive,
--     "x<owner>"  a tombstone: this token may never enter,
--     "yield"     a Redisson client was given its chance within the last second,
--     "drain"     readers were held back for a crowd's writers within the last second.
-- A lock that nobody waits for needs none of this, so it is built on first use.
local function loadQueue()
  local PLACE_LIFE = 3000 -- ms for which a join or a poll keeps a series alive, unless it asks for another time
  local POLL = 1200  -- ms within which a waiter polls without being told to
  local YIELD_EVERY, YIELD_FOR = 1000, 50 -- how often and how long the queue stands still for Redisson
  local DRAIN_EVERY, DRAIN_FOR, CROWD = 1000, 150, 32 -- the same for readers, and from how many places
  local SERVING = 10 -- what serving one waiter takes off the run's budget
  local GONE, GRANTED, QUEUED, BUSY, LEFT = 0, 1, 2, 3, 4
  local ENTRY = '^(%d+) (%S+) (.*)$'
  local q = {}

  -- The calls of a crowd come in runs, and all but the first would find and write the same.
  local markedQueue, markedMember, markedFor -- the latest mark
  local stuckQueue, stuckFor, stuckBehind    -- a queue whose head cannot enter until something has changed

  local function mark(member, ms)
    if queue == markedQueue and member == markedMember and ms == markedFor then return end
    call('zadd', queue, -(now + ms), member)
    prolong(queue, ms)
    markedQueue, markedMember, markedFor = queue, member, ms
  end

  -- Nothing for a mark that has lapsed, whether or not it has been purged yet.
  local function markLeft(member)
    if queue == markedQueue and member == markedMember then return markedFor end
    local left = -tonumber(call('zscore', queue, member) or 0) - now
    return left > 0 and left or nil
  end

  local function seriesOf(owner)
    return '@' .. string.match(owner, '^[^.]*')
  end

  local function ownerOf(entry)
    return string.match(entry, '^%d+ %S+ (.*)$')
  end

  local function places(count)
    return call('zrangebyscore', queue, '(0', '+inf', 'limit', '0', string.format('%d', count))
  end

  local function head()
    return places(1)[1]
  end

  -- A denied channel must not fail a release: the waiter's poll covers for it.
  local function tell(owner, message)
    try('publish', ARGV[1] .. 'keyhold:client:' .. string.sub(owner, 1, 36), message .. ' ' .. owner)
  end

  -- 1 if there may be a replica, so that a failover could undo what this script grants.
  local replicated
  local function hasReplicas()
    if not replicated then
      local info = try('info', 'replication')
      replicated = (type(info) ~= 'string' or not string.find(info, 'connected_slaves:0', 1, true) or string.find(info, '\nslave0:', 1, true)) and 1 or 0
    end
    return replicated
  end

  -- Removes lapsed marks, with a small part of the budget, since they are in nobody's way.
  -- It always writes: a demoted primary then refuses, and a full server lets ZADD through.
  local purged -- a queue that has none left
  function q.purge()
    if queue == purged then return end
    local most = afford(250, 4)
    local lapsed = call('zrangebyscore', queue, string.format('%d', -now), '(0', 'limit', '0', most)
    call('zrem', queue, '', unpack(lapsed))
    spare = spare - #lapsed
    if #lapsed < most then purged = queue end
  end

  local function forgetSeries()
    local marks, series = call('zrange', queue, -afford(64, 4), '-1'), {}
    for _, member in ipairs(marks) do
      if string.sub(member, 1, 1) == '@' then series[#series + 1] = member end
    end
    if series[1] then call('zrem', queue, unpack(series)) end
    spare, markedQueue = spare - #marks, nil
  end

  -- Drops dead waiters from the head, in batches that grow. Returns the head, the time
  -- that its series has left, and whether any went. The head is dead if the budget ran out.
  local function dropDead()
    local size, dropped, lapsed = 1, false, {}
    repeat
      local entries, dead, life = places(size), 0, nil
      for _, entry in ipairs(entries) do
        local series = '@' .. string.match(entry, '^%d+ %S+ ([^.]*)')
        if not lapsed[series] then
          life, spare = markLeft(series), spare - 1
          if life then break end
          lapsed[series] = true
        end
        dead = dead + 1
      end
      if dead > 0 then call('zrem', queue, unpack(entries, 1, dead)) end
      spare, dropped = spare - #entries, dropped or dead > 0
      if life or #entries < size then return entries[dead + 1], life, dropped end
      local spent = size > 1 and spare <= 0
      size = afford(size * 8, 2)
    until spent
    local entry = head()
    return entry, entry and markLeft(seriesOf(ownerOf(entry))), true
  end

  -- The grant lapses with the place, so a dead waiter costs no more than that.
  local function handOver(owner, need, lease, life)
    if life > PLACE_LIFE then
      life = PLACE_LIFE
      mark(seriesOf(owner), life)
    end
    local ms = math.min(tonumber(lease), life)
    local first, span = admit(owner, need, ms)
    tell(owner, string.format('grant %d %d %d %d %s', first, span, now + ms, hasReplicas(), need))
  end

  -- Under overload every head is about to leave. A writer would never stay for long enough to
  -- see the readers out, and those behind it would keep the lock for ever. So when one
  -- leaves a crowd, readers go on waiting until the lock is free, or for a moment at most.
  local function beginDrain()
    if not markLeft('drain') and places(CROWD)[CROWD] then mark('drain', DRAIN_EVERY) end
  end

  local function drainLeft()
    local left = markLeft('drain')
    if not left then return 0 end
    if remaining() then return left - (DRAIN_EVERY - DRAIN_FOR) end
    call('zrem', queue, 'drain')
    markedQueue = nil
    return 0
  end

  -- Grants the lock to waiters from the head until one cannot enter. Returns the caller's
  -- grant if it got one, and how long and for whom the head waits. Once the budget is spent
  -- it serves one waiter and reports a wait of 0, so that the next poll goes on from there.
  function q.advance(caller, changed)
    if queue == stuckQueue and not changed then return nil, stuckFor, stuckBehind end
    stuckQueue = nil
    local grant, served
    local yielding = channel and (markLeft('yield') or 0) - (YIELD_EVERY - YIELD_FOR) or 0
    local draining = sharedNeed and drainLeft() or 0
    while true do
      local entry, life, dropped = dropDead()
      if not entry then
        forgetSeries()
        return grant
      elseif not life then
        -- A caller that waits polls again by itself. Else the newest waiter is the likeliest to be alive.
        if not caller then tell(ownerOf(call('zrange', queue, '-1', '-1')[1]), 'poll 0') end
        return grant, 0
      end
      local lease, need, owner = string.match(entry, ENTRY)
      local hopeless, wait, holder = impossible and impossible(need), nil, nil
      if not hopeless then
        wait, holder = blocked(need)
        if not wait and yielding > 0 then wait = yielding end
        if not wait and draining > 0 and need == sharedNeed then wait, holder = draining, '' end
      end
      if not wait and served and spare <= 0 then wait = 0 end
      if wait then
        -- The head expects the holder that it last saw. It would sleep past a
        -- near expiry, and not be listening for a Redisson client's release.
        if (changed or dropped or served) and owner ~= caller then
          if holder and holder ~= '' and not string.find(holder, '@', 1, true) then
            tell(owner, 'poll 0')
          elseif wait < (life > PLACE_LIFE and life or POLL) then
            tell(owner, string.format('poll %d', wait))
          end
        end
        if holder and wait > 0 then stuckQueue, stuckFor, stuckBehind = queue, wait, holder end
        return grant, wait, holder
      elseif hopeless then
        tell(owner, 'poll 0')
      elseif owner == caller then
        local first, span = admit(owner, need, lease)
        grant = {GRANTED, first, span, 0}
      else
        handOver(owner, need, lease, life)
      end
      call('zrem', queue, entry)
      served, spare = true, spare - SERVING
    end
  end

  -- A client that polls seldom has long-lived places, and may be dead. A caller that polls
  -- each second has it prove within the usual time that it is not. No request has the serial 0.
  local function challenge()
    local marks = call('zrangebyscore', queue, '-inf', string.format('(%d', -(now + PLACE_LIFE)), 'limit', '0', afford(64, 5))
    for _, member in ipairs(marks) do
      if string.sub(member, 1, 1) == '@' then
        mark(member, PLACE_LIFE)
        tell(string.sub(member, 2) .. '.0', 'poll 0')
        spare = spare - 4
      end
    end
    spare = spare - #marks
  end

  local function enqueue(entry, stamp)
    if stamp == 0 then
      local last = call('zrange', queue, '-1', '-1', 'withscores')[2]
      stamp = math.max(micros, tonumber(last or 0) + 1)
    else
      stuckQueue = nil -- it may be the new head
    end
    call('zadd', queue, stamp, entry)
    return stamp
  end

  -- Serves try, join, poll and leave. Only join creates a place; at is its arrival
  -- stamp, or 0 for the tail. life is how long the series stays alive, or 0 for the usual.
  function q.seek(verb, owner, need, lease, at, life, changed)
    local polling = verb == 'poll' or verb == 'leave'
    if life == 0 then life = PLACE_LIFE end
    q.purge()
    local alive = polling and markLeft(seriesOf(owner))
    if alive then
      mark(seriesOf(owner), life)
    elseif not polling and markLeft('x' .. owner) then
      if changed then q.advance(nil, true) end
      return {GONE, 0, 0, 0}
    end
    if holds(owner, need) then
      extend(owner, need, lease)
      local first, span = admit(nil, need)
      return {GRANTED, first, span, 1}
    end
    local never = impossible and impossible(need)
    if never then error('INVALID ' .. never, 0) end

    local entry = lease .. ' ' .. need .. ' ' .. owner
    local stamp = tonumber(call('zscore', queue, entry) or '')
    if verb == 'join' then
      stamp = stamp or enqueue(entry, at)
      mark(seriesOf(owner), life)
    elseif stamp and not (alive or markLeft(seriesOf(owner))) then
      call('zrem', queue, entry)
      stamp = nil
    end
    local grant, wait, holder = q.advance(owner, changed)
    if grant then return grant end
    -- A waiter that is alone keeps its place, since a late grant to it delays nobody.
    local front = stamp and verb == 'leave' and places(2)
    if front and front[2] then
      call('zrem', queue, entry)
      if front[1] == entry then
        if sharedNeed and need ~= sharedNeed and not blocked(sharedNeed) then beginDrain() end
        q.advance(nil, true)
      end
      return {LEFT, 0, wait or 0, now, holder or ''}
    end
    if wait and life == PLACE_LIFE and (verb == 'poll' or verb == 'try') and spare > 0 then challenge() end
    if stamp then return {QUEUED, stamp, wait, now, holder or ''} end
    if polling then return {GONE, 0, 0, 0} end
    if not wait then wait, holder = blocked(need) end
    if wait then return {BUSY, 0, wait, now, holder or ''} end
    local first, span = admit(owner, need, lease)
    return {GRANTED, first, span, 0}
  end

  -- Redisson's waiters leave no trace but their subscription, and would never
  -- see a lock that goes from hand to hand. Returns the message if it is unsent.
  function q.yield(message, need, contended)
    if not message or need == 'fair' or markLeft('yield') or not (contended or head()) then return message end
    if announce(message) > 0 then mark('yield', YIELD_EVERY) end
  end

  -- After a writer ('1'), Redisson's readers may be able to join whoever came next.
  function q.announceIfOpen(message)
    if message == '1' or message and call('exists', lock) == 0 then announce(message) end
  end

  -- Takes a token out of the queue, and passes the lock on.
  function q.depart(owner, need, lease, tombstone, message)
    q.purge()
    call('zrem', queue, lease .. ' ' .. need .. ' ' .. owner)
    if tombstone > 0 then mark('x' .. owner, tombstone) end
    message = q.yield(message, need)
    -- A key of the wrong kind is for the waiters to hear about.
    pcall(q.advance, nil, true)
    q.announceIfOpen(message)
  end

  function q.hasTombstone(owner)
    return markLeft('x' .. owner)
  end

  -- Returns a place's need and owner, or nothing if its waiter is dead.
  function q.waiter(entry)
    local _, need, owner = string.match(entry, ENTRY)
    if markLeft(seriesOf(owner)) then return need, owner end
  end

  -- Looks only at the front of a long queue. The others find out from their clients' polls.
  function q.dismissImpossible()
    for _, entry in ipairs(places(afford(200, 4))) do
      local need, owner = q.waiter(entry)
      if need and impossible(need) then
        call('zrem', queue, entry)
        tell(owner, 'poll 0')
      end
      spare = spare - 4
    end
  end

  return q
end
