-- Reads the clock and the head of the batch, and stops a batch that is past its deadline.
-- driver.lua describes the argument and the reply.

local LATE = -1
-- Debts and waits stop growing here, so that they fit six bytes. The build writes each upper-case
-- constant's literal in place of its name.
local NEVER, MAX_COUNT, MAX_MS = 1e999, 1e14, 1e13
local CONSUME, WRITE_BACK, PEEK, SETTLE, RESET, GRANT = 1, 2, 3, 4, 5, 6
local CHECK_SIZE = 7
-- Flags that are added to the generation, with which an answer starts.
local WITH_WAITS, WITH_BLOCK, WITH_TIME, WITH_CREDITS = 65536, 131072, 262144, 524288

local call, pack, unpack_at, sub = redis.call, struct.pack, struct.unpack, string.sub
local clock = call('TIME')
local microseconds = clock[2] + 0
local redis_now = clock[1] * 1000 + (microseconds - microseconds % 1000) / 1000

local batch = ARGV[1]
local number, deadline, test_time, rule_count, checks_end, rules_at, checks_at = unpack_at('<dddBI2I2', batch)
if redis_now > deadline then
  return pack('<ddd', number, redis_now, LATE)
end
local now = test_time < 0 and redis_now or test_time

-- `replied` is the last place that is filled. The spare ones let a lone check do without growing it.
local reply, replied = { number, redis_now, now, 0, 0, 0, 0, 0 }, 3
