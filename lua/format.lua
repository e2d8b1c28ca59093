-- The first file of the decision script. lib/stores/redis/batch/decision-script.ts joins the files,
-- and they read best in its order:
--
--   format, batch            how a counter is stored, and what the script takes and returns
--   the algorithms, rules    the limits of this batch
--   read                     reading the keys
--   account to books         only for the rarer changes of credits and past usage: account, usage, filing, books
--   credits, quick-account   only for counters with credits or past usage
--   apply, fast-path         running a cost through one counter, and the operations that simply fit
--   carry-over to driver     every other operation: carry-over, arrange, blocks, counter, debt, with-account, driver
--   write                    writing the keys, and returning the reply
--
-- A file can use the top-level locals of those before it, such as `now` and `reply` from batch.lua.
-- Redis creates a script's functions and upvalues again on every call. So a call builds only the
-- parts that it needs, and the build replaces each upper-case constant with its literal.
--
-- This file declares the stored format: see docs/stored-format.md.

-- A counter is a generation, then its segments. The generation changes on a reset.
local GENERATION, FIRST_SEGMENT_AT = '<I2', 3
-- A segment is an id, an expiry time, a time, a count, the size of its data, and the data.
local HEADER, HEADER_SIZE, SEGMENT = '<I6I6I6I6I2', 26, '<I6I6I6I6I2c0'
-- The first segment together with the generation.
local FIRST_HEADER, FIRST_SEGMENT = '<I2I6I6I6I6I2', '<I2I6I6I6I6I2c0'

-- The id of a limit's segment is its algorithm's code times WINDOWS, plus its window.
local WINDOWS, FIRST_CUSTOM_ID = 2 ^ 36, 2 ^ 40
local SLIDING_LOG, SLIDING_WINDOW, CONCURRENCY = 1, 2, 5
local BLOCK_ID, SKEW_ID, STREAK_ID, TRIAL_ID, SHORT_RESET_ID = 0, 1, 2, 3, 4
-- The time of a streak or a trial is when its latest block began, and its count is the blocks in a row. Its data
-- is 1 if the caller has been served since that block, and its expiry time before that block: see blocks.lua.
local STREAK = '<I6I6'
-- The segments of an account. Their ids end in the same unusual bytes, so a search rules out most counters.
local CREDITS_ID, ACCOUNT_ID, USAGE_ID, DEBT_ID = 206360949, 206360950, 206360951, 206360952
local ACCOUNT_MARK = '\209\76\12\0\0'

-- The data of a sliding log is a sum, then entries of a time and a count.
local SUM, ENTRY, SUM_AND_ENTRY, SUM_SIZE, ENTRY_SIZE = '<I6', '<I6I6', '<I6I6I6', 6, 12
-- The data of the credits is lots of an expiry time and an amount, soonest expiry first. An expired
-- lot is kept for a day, so that it can pay for a use that is written back late.
local LOT, LOT_SIZE, LOT_GRACE_MS = '<I6I6', 12, 86400000
-- An account's count is the credits used in this period. Its data is the latest stamp, the end of that
-- period, the time of the latest reset, and then gaps in the stamps: see account.lua.
local ACCOUNT, ACCOUNT_SIZE, FIRST_ACCOUNT, GAP, GAP_SIZE = '<dI6I6', 20, '<I2I6I6I6I6I2dI6I6', '<dd', 16
-- The time of past usage is the end of its archive, its count is how long rows are kept, and its data is the rows.
local ROW, TWO_ROWS, ROW_SIZE, FILED_ROW_SIZE = '<BI6I6I6i6i6i6I6', '<BI6I6I6i6i6i6I6BI6I6I6i6i6i6I6', 43, 37
-- The count of a debt is when all but its lasting part expires. For its data, see debt.lua.
local DEBT, DEBT_SIZE = '<I6I6I6I6I6I6', 36

local DAY, NEVER_EXPIRES = 86400000, 2 ^ 47
-- Debts and waits stop growing here, so that they fit six bytes.
local MAX_COUNT, MAX_MS = 1e14, 1e13
-- A segment that is further in the future than this was written before the clock stepped back.
local CLOCK_JITTER = 50
-- `pack` copies data byte by byte. From this size on, concatenation is faster.
local LONG_DATA = 80
