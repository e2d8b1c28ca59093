-- Reads the clock and the head of the batch, and rejects a batch that is past its deadline.
-- A batch is a list of operations. Each is all or nothing, and gets the answer that it would get alone.
--
-- KEYS     The batch's counters, each once. Then its record, if the batch has a number: see read.lua.
--          Then the keys of filing.lua, if an operation may need them.
-- ARGV[1]  Binary. A count, an index or a kind is one byte, a position or a size is two, and the rest are doubles.
--   head     the batch's number or 0, the deadline, a test clock's time or -1, the count of rules,
--            the position at which the checks end, the position of the rules, 1 if it is sent again,
--            the count of counters with the record, and when the sender last lost touch with Redis
--   check    the action, how many more checks its operation has, how often the operation is repeated,
--            the index of its key, the index of its rule, the position of its operand
--   operand  the cost, the time (when a settlement was made or a grant expires), the kind.
--            A settlement or a pause goes on: the slots, the end of a new block, the credits that
--            have been paid, the TTL of its id, then the time, cost, generation and stamp of the charge
--            that it corrects. Then, each with its size, the lots that it refunds, and the time and cost
--            of the uses that it is made of.
--   rule     the block's length, the position of the limit that credits extend or 0, the kind, the count of
--            limits. If its block grows: the count of its lengths, and each. If it keeps usage: for how long,
--            the position of its calendar limit or 0, then four boundaries of days and four of periods.
--   limit    the id, quota, burst, most entries, slice and kind. Then four boundaries, if it has billing periods.
--   names    after the rules, for callers whose key has only a digest: the key's index, and the name with its size
--
-- Reply    Doubles: the batch's number, Redis's time, the time used (or LATE), then the answers.
--   check    the generation plus flags. Then for each limit: remaining (negative in debt), reset, refill.
--              WITH_WAITS    each limit's wait comes before its other figures
--              WITH_BLOCK    the time left of the block follows. Under a rule that has a streak, so do the count
--                            of streaks and the six fields of each, from which an outage carries on
--              WITH_TIME     then the time at which the charge was counted
--              WITH_CREDITS  then the balance, and the credits used in this period
--              WITH_LOT      then a lot that was spent from, for each time that this is added
--              WITH_DEBT     then the debt
--              WITH_STAMP    then the charge's stamp
--              IS_REPEAT     a settlement's id has been seen before, so nothing has changed
--   adjust   a result code, the credits that were added or taken, and 1 if the caller is in debt: see driver.lua
--   reset, reset short, clear, tidy    nothing
--   An operation that fails has the single answer FAILED. A repeated one has one answer, for its
--   last repeat, or else ONE_BY_ONE and then an answer for each repeat.
--
-- A batch with no number and no checks is a health probe.

-- A WRITE_BACK is a settlement that only adds usage.
local CONSUME, WRITE_BACK, PEEK, SETTLE, RESET, CLEAR, ADJUST, TIDY, RESET_SHORT = 1, 2, 3, 4, 5, 6, 7, 8, 9
local CHECK_SIZE = 7
local WITH_WAITS, WITH_BLOCK, WITH_TIME, WITH_CREDITS = 65536, 131072, 262144, 524288
local WITH_STAMP, IS_REPEAT, WITH_DEBT, WITH_LOT = 1048576, 2097152, 4194304, 8388608
local LATE, FAILED, ONE_BY_ONE = -1, -1, -2
-- The wait of a cost that can never fit, and the TTL of a key that has none.
local NEVER = 1e999

local call, pack, unpack_at, sub = redis.call, struct.pack, struct.unpack, string.sub
local clock = call('TIME')
local microseconds = clock[2] + 0
local redis_now = clock[1] * 1000 + (microseconds - microseconds % 1000) / 1000

local batch = ARGV[1]
local batch_number, deadline, test_time, rule_count, checks_end, rules_at, resent, key_count, lost_touch_at, checks_at =
  unpack_at('<dddBI2I2BBd', batch)
if redis_now > deadline then
  return pack('<ddd', batch_number, redis_now, LATE)
end
local now = test_time < 0 and redis_now or test_time

-- `replied` is the last index in use. The zeros reserve room for the answer to a single check.
local reply, replied = { batch_number, redis_now, now, 0, 0, 0, 0, 0 }, 3
