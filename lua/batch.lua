-- Reads the clock and the head of the batch, and rejects a batch that is past its deadline.
-- A batch is a list of operations. Each is all or nothing, and gets the answer that it would get alone.
--
-- KEYS     The batch's counters, each once. Then its record, if the batch has a number: see read.lua.
-- ARGV[1]  Binary. A count, an index or a kind is one byte, a position is two, and the rest are doubles.
--   head     the batch's number or 0, the deadline, a test clock's time or -1, the count of rules,
--            the position at which the checks end, the position of the rules, 1 if it is sent again
--   check    the action, how many more checks its operation has, how often the operation is repeated,
--            the index of its key, the index of its rule, the position of its operand
--   operand  the cost, the time (when a settlement was made or a grant expires), the kind.
--            A settlement or a pause goes on: the slots, the end of a new block, the credits that
--            have been paid, then the time, cost and generation of the charge that it corrects,
--            then the size and the bytes of the lots that it refunds.
--   rule     the block's length, the position of the limit that credits extend or 0, the count of limits
--   limit    the id, quota, burst, most entries, slice and kind. Then four boundaries, if it has billing periods.
--
-- Reply    Doubles: the batch's number, Redis's time, the time used (or LATE), then the answers.
--   check    the generation plus flags. Then for each limit: remaining (negative in debt), reset, refill.
--              WITH_WAITS    each limit's wait comes before its other figures
--              WITH_BLOCK    the time left of the block follows
--              WITH_TIME     then the time at which the charge was counted
--              WITH_CREDITS  then the balance, the count of lots that were spent from, and those lots
--   grant    one result code: see driver.lua
--   reset    nothing
--   An operation that fails has the single answer FAILED. A repeated one has one answer, for its
--   last repeat, or else ONE_BY_ONE and then an answer for each repeat.
--
-- A batch with no number and no checks is a health probe.

-- A WRITE_BACK is a settlement that only adds usage.
local CONSUME, WRITE_BACK, PEEK, SETTLE, RESET, GRANT = 1, 2, 3, 4, 5, 6
local CHECK_SIZE = 7
local WITH_WAITS, WITH_BLOCK, WITH_TIME, WITH_CREDITS = 65536, 131072, 262144, 524288
local LATE, FAILED, ONE_BY_ONE = -1, -1, -2
-- The wait of a cost that can never fit.
local NEVER = 1e999

local call, pack, unpack_at, sub = redis.call, struct.pack, struct.unpack, string.sub
local clock = call('TIME')
local microseconds = clock[2] + 0
local redis_now = clock[1] * 1000 + (microseconds - microseconds % 1000) / 1000

local batch = ARGV[1]
local batch_number, deadline, test_time, rule_count, checks_end, rules_at, resent, checks_at =
  unpack_at('<dddBI2I2B', batch)
if redis_now > deadline then
  return pack('<ddd', batch_number, redis_now, LATE)
end
local now = test_time < 0 and redis_now or test_time

-- `replied` is the last index in use. The zeros reserve room for the answer to a single check.
local reply, replied = { batch_number, redis_now, now, 0, 0, 0, 0, 0 }, 3
