-- Runs the operations that the fast path has left, one at a time, and tries the fast path again after each.
-- Twin of lib/stores/memory/memory-store.ts.
--
-- Each action takes `first` and `last`, the positions in the batch of its operation's first and last
-- checks. It updates `counters` and `ttls`, and adds its answers to the reply.

local GRANTED, REPEATED, FULL, GRANT_ID_TTL = 0, 1, 2, 34560000000
local SETTLEMENT_KIND, PAUSE_KIND = 1, 2

local function read_operand(from)
  local cost, time, kind, details_at = unpack_at('<ddB', batch, from)
  if kind < SETTLEMENT_KIND then
    return { cost = cost, slots = 1, expires_at = time }
  end
  local slots, blocked_until, paid, at, charged, generation, returned = unpack_at('<ddddddI2c0', batch, details_at)
  return {
    cost = cost, slots = slots, made_at = time, blocked_until = blocked_until, pauses = kind == PAUSE_KIND,
    taken = { at = at, cost = charged, generation = generation }, returned = returned, paid = paid,
  }
end

local operands = {}

-- Returns the key index, the rule and the operand of the check at position `at`.
local function check_at(at)
  local key, rule, high, low = string.byte(batch, at + 3, at + 6)
  local from = high * 256 + low
  operands[from] = operands[from] or read_operand(from)
  return key, rules[rule], operands[from]
end

-- Charges the checks from `first` on, but only if all of them fit.
local function charge_all(first, last)
  local key, rule, operand = check_at(first)
  local ttl, counter = run_with_credits(charge, counters[key], rule, operand)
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
    local key, rule, operand = check_at(at)
    local ttl, counter = run_with_credits(refuse, counters[key], rule, operand)
    if ttl then
      ttls[key], counters[key] = ttl, counter
    end
  end
end

local function peek(at)
  local key, rule, operand = check_at(at)
  run_with_credits(inspect, counters[key], rule, operand)
end

local function settle(at)
  local key, rule, operand = check_at(at)
  ttls[key], counters[key] = run_with_credits(correct, counters[key], rule, operand)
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

-- A reset that is written back is skipped if the counter has changed since it was made.
local function reset(at)
  local key, rule, operand = check_at(at)
  if operand.made_at and changed_since(counters[key], rule, operand.made_at) then
    return
  end
  ttls[key], counters[key] = only_credits(counters[key])
end

-- A second check, if there is one, names the grant's idempotency key.
local function grant(first, last)
  local key, _, operand = check_at(first)
  local id_key = first < last and check_at(last)
  if id_key and counters[id_key] then
    return answer(REPEATED)
  end
  local ttl, counter = with_grant(counters[key], operand)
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

-- Returns false, and leaves no answer, if the operation raises an error.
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

-- A damaged counter starts afresh. It keeps its credits if those can be read.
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

while operation_at < checks_end do
  local action, more, times = string.byte(batch, operation_at, operation_at + 2)
  local last = operation_at + more * CHECK_SIZE
  if not run(actions[action], times, operation_at, last) then
    forget_unreadable_counters(operation_at, last)
    if not run(actions[action], times, operation_at, last) then
      answer(FAILED)
    end
  end
  operation_at, answered = last + CHECK_SIZE, replied
  pcall(fast_path, batch, checks_end, rules, counters, ttls, apply)
  replied = answered
end
