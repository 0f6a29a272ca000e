-- Runs a group of calls to the script above, which defines
--   run(k, width, a): one call, on KEYS[k+1 .. k+width] and ARGV[a+1 .. a+3];
--   finish(): optional, runs once after the last call.
-- ARGV[1] is the client's prefix, and ARGV[2] is "cluster" in a cluster.
-- Returns one reply per call: an integer, a flat array, or an error's text.
local calls = (#ARGV - 2) / 3
local width = #KEYS / calls
local replies = {}
for i = 0, calls - 1 do
  local ok, reply = pcall(run, i * width, width, 2 + i * 3)
  if not ok then
    reply = type(reply) == 'table' and reply.err or tostring(reply)
    -- go-redis drops a connection to a replica only if it sees this error.
    if string.find(reply, 'READONLY', 1, true) then
      return redis.error_reply("READONLY You can't write against a read only replica.")
    end
  end
  replies[i + 1] = reply
end
if finish then finish() end
return replies
