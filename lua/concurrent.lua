-- Counts requests in flight, as a sliding log of slots. A release is a refund. A process renews its
-- slots before the window ends, so those of a dead process expire.
-- Returns a `decide` function: see rules.lua. Twin of lib/algorithms/concurrent.ts.

local sliding_log = algorithm(SLIDING_LOG)
-- Nobody knows when a running request will finish, so the wait is only a suggestion.
local RETRY_MS = 1000

local function with_suggested_wait(wait, remaining, reset, refill, ...)
  return (wait > 0 and wait < NEVER) and RETRY_MS or wait, remaining, reset, refill > 0 and RETRY_MS or 0, ...
end

return function(...)
  return with_suggested_wait(sliding_log(...))
end
