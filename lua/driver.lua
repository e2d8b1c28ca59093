-- Decides a batch of requests, each all or nothing, with the answers they would get one by one.
-- lib/stores/redis/decision-script.ts lists the script's files in their order.
--
-- KEYS     the counters of the batch, each once, then its record if it has a number: see read.lua
-- ARGV[1]  packed, with a byte for each count, index and kind, two for a position, and else a double:
--            its number or 0, the deadline, a test clock's time or -1, the count of rules, and the
--            positions at which the checks end and the rules start
--            each check:    action, how many more its request has, times repeated, key index,
--                           rule index, the position of its order
--            each order:    cost; when a settlement was made, or a grant expires; its kind. Then for a
--                           settlement or a pause: slots; when a block that it brings ends; what credits
--                           have paid of it; the time, cost and generation of the charge that it
--                           corrects; the lots of credits that it returns, led by their size
--            each rule:     block ms, the position of the limit that credits extend or 0, the count of limits
--              each limit:  id, quota, burst, most entries, slice, kind; and if it has periods of its
--                           own, four edges
-- Reply    packed doubles: the number, Redis's time, the time used, an answer for each check but a reset
--            the generation; then for each limit: remaining, which is below 0 in debt, reset, refill
--            WITH_WAITS added to the generation: each limit's wait comes before its other figures
--            WITH_BLOCK added to the generation: the block's ms follow
--            WITH_TIME added to the generation: then comes the time at which the charge stands
--            WITH_CREDITS added to it: last come the balance, the count of lots spent from, and those
--            for a grant: GRANTED, REPEATED or FULL
--            FAILED, once for the whole request
--          A repeated request has one answer, for the last of its repeats, or else it has
--          ONE_BY_ONE, then an answer for each. Past the deadline, the time used is LATE.
--
-- A WRITE_BACK is a settlement that only adds use. A batch with no number and no checks is a probe.
-- Below, `first` and `last` are where the first and the last check of a request start in the batch.

local FAILED, ONE_BY_ONE = -1, -2
local GRANTED, REPEATED, FULL, GRANT_ID_TTL = 0, 1, 2, 34560000000
local SETTLEMENT_ORDER, PAUSE_ORDER = 1, 2

local function read_order(from)
  local cost, time, kind, details_at = unpack_at('<ddB', batch, from)
  if kind < SETTLEMENT_ORDER then
    return { cost = cost, slots = 1, expires_at = time }
  end
  local slots, blocked_until, paid, at, charged, generation, returned = unpack_at('<ddddddI2c0', batch, details_at)
  return {
    cost = cost, slots = slots, made_at = time, blocked_until = blocked_until, pauses = kind == PAUSE_ORDER,
    taken = { at = at, cost = charged, generation = generation }, returned = returned, paid = paid,
  }
end

local orders = {}

-- Gives the key, the rule and the order of the check that starts at `at`.
local function check_at(at)
  local key, rule, high, low = string.byte(batch, at + 3, at + 6)
  local from = high * 256 + low
  orders[from] = orders[from] or read_order(from)
  return key, rules[rule], orders[from]
end

-- The counters change only if no check has to wait.
local function charge_all(first, last)
  local key, rule, order = check_at(first)
  local ttl, counter = run_with_credits(charge, counters[key], rule, order)
  local passes = ttl and (first == last or charge_all(first + CHECK_SIZE, last))
  if passes then
    ttls[key], counters[key] = ttl, counter
  end
  return passes
end

local function consume(first, last)
  local before = replied
  if charge_all(first, last) then
    return
  end
  replied = before
  for at = first, last, CHECK_SIZE do
    local key, rule, order = check_at(at)
    local ttl, counter = run_with_credits(refuse, counters[key], rule, order)
    if ttl then
      ttls[key], counters[key] = ttl, counter
    end
  end
end

local function peek(at)
  local key, rule, order = check_at(at)
  run_with_credits(inspect, counters[key], rule, order)
end

local function settle(at)
  local key, rule, order = check_at(at)
  ttls[key], counters[key] = run_with_credits(correct, counters[key], rule, order)
end

local function changed_since(counter, rule, time)
  for _, segment in ipairs(counter and segments_of(counter) or {}) do
    local changed_at = segment.id == BLOCK_ID and segment.expires_at - rule.block or segment.time
    if segment.id < FIRST_CUSTOM_ID and changed_at > time + CLOCK_JITTER then
      return true
    end
  end
  return false
end

-- One that is written back must not wipe what came after it.
local function reset(at)
  local key, own_rule, order = check_at(at)
  if order.made_at and changed_since(counters[key], own_rule, order.made_at) then
    return
  end
  ttls[key], counters[key] = only_credits(counters[key])
end

-- The second check's key, if there is one, records that the grant has been made.
local function grant(first, last)
  local key, _, order = check_at(first)
  local id_key = first < last and check_at(last)
  if id_key and counters[id_key] then
    return answer(REPEATED)
  end
  local ttl, counter = with_grant(counters[key], order)
  if not ttl then
    return answer(FULL)
  end
  ttls[key], counters[key] = ttl, counter
  if id_key then
    ttls[id_key], counters[id_key] = GRANT_ID_TTL, '1'
  end
  answer(GRANTED)
end

local actions =
  { [CONSUME] = consume, [PEEK] = peek, [SETTLE] = settle, [RESET] = reset, [GRANT] = grant, [WRITE_BACK] = settle }

-- Gives false, and leaves no answer, if the request raises an error.
local function run(action, times, first, last)
  local before = replied
  if times > 1 then
    answer(ONE_BY_ONE)
  end
  for _ = 1, times do
    if not pcall(action, first, last) then
      replied = before
      return false
    end
  end
  return true
end

local function forget_unreadable_counters(first, last)
  local before = replied
  for at = first, last, CHECK_SIZE do
    local key, rule = check_at(at)
    if not pcall(run_with_credits, inspect, counters[key], rule, { cost = 0, slots = 1 }) then
      counters[key] = select(2, only_credits(counters[key]))
    end
  end
  replied = before
end

while head < checks_end do
  local action, more, times = string.byte(batch, head, head + 2)
  local last = head + more * CHECK_SIZE
  if not run(actions[action], times, head, last) then
    forget_unreadable_counters(head, last)
    if not run(actions[action], times, head, last) then
      answer(FAILED)
    end
  end
  head, answered = last + CHECK_SIZE, replied
  pcall(charge_usual_requests, batch, checks_end, rules, counters, ttls, apply)
  replied = answered
end
