-- Runs the operations that the fast path has left, one at a time, and tries the fast path again after each.
-- Twin of lib/stores/memory/memory-store.ts.
--
-- Each action takes `first` and `last`, the positions in the batch of its operation's first and last
-- checks. It updates `counters` and `ttls`, and adds its answers to the reply.

local APPLIED, REPEATED, UNLOGGED, FULL, EXPIRED = 0, 1, 2, 3, 4
local GRANT_ID_MS = 34560000000
local SETTLEMENT_KIND, PAUSE_KIND = 1, 2

local function read_operand(from)
  local cost, time, kind, details_at = unpack_at('<ddB', batch, from)
  if kind < SETTLEMENT_KIND then
    return { cost = cost, slots = 1, expires_at = time }
  end
  local slots, blocked_until, paid, id_ttl, at, charged, generation, stamp, returned, uses =
    unpack_at('<ddddddddI2c0I2c0', batch, details_at)
  return {
    cost = cost, slots = slots, made_at = time, blocked_until = blocked_until, pauses = kind == PAUSE_KIND,
    taken = { at = at, cost = charged, generation = generation }, stamp = stamp,
    returned = returned, paid = paid, uses = uses, id_ttl = id_ttl,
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
  local ttl, counter = run_with_account(charge, key, rule, operand)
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
    local ttl, counter = run_with_account(refuse, key, rule, operand)
    if ttl then
      ttls[key], counters[key] = ttl, counter
    end
  end
end

local function peek(at)
  local key, rule, operand = check_at(at)
  run_with_account(inspect, key, rule, operand)
end

-- A second check, if there is one, names the settlement's idempotency key.
local function settle(first, last)
  local key, rule, operand = check_at(first)
  local id_key, answer_at = first < last and check_at(last), replied + 1
  if id_key and counters[id_key] then
    run_with_account(inspect, key, rule, { cost = 0, slots = 1 })
    reply[answer_at] = reply[answer_at] + IS_REPEAT
    return
  end
  ttls[key], counters[key] = run_with_account(correct, key, rule, operand)
  if id_key then
    -- An evicted id would be charged again.
    local is_listed = operand.id_ttl > DAY and load_books().list_expiry(id_key, now + operand.id_ttl)
    ttls[id_key], counters[id_key] = is_listed and NEVER or operand.id_ttl, '1'
  end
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

-- A reset stores its time, so that earlier uses which are written back later do not count.
local function reset(at)
  local key = check_at(at)
  ttls[key], counters[key] = without_limits(counters[key], redis_now)
end

-- Keeps the account, the generation and the limits of a day or more, so that those can still refund an earlier charge.
local function reset_short(at)
  local key = check_at(at)
  local generation, segments = load_books().take(counters[key], now)
  local head, extras = take_apart(blank({}, generation) .. segments, {})
  local reset = { id = SHORT_RESET_ID, expires_at = extras.now + DAY, time = extras.now, count = 0, data = '' }
  local kept = { now = extras.now, blocked_ms = 0, former = {}, [SHORT_RESET_ID] = reset }
  for _, segment in ipairs(extras.former or {}) do
    if segment.id % WINDOWS >= DAY then
      table.insert(kept.former, segment)
    end
  end
  local ttl, counter = put_together(head, kept, 0, false)
  ttls[key], counters[key] = books.put(ttl, unpack_at(GENERATION, head), sub(counter, FIRST_SEGMENT_AT))
end

-- A reset that stores no time. One that is written back is skipped if the counter has changed since it was made.
local function clear(at)
  local key, rule, operand = check_at(at)
  if not (operand.made_at and changed_since(counters[key], rule, operand.made_at)) then
    ttls[key], counters[key] = without_limits(counters[key])
  end
end

-- Grants credits, or revokes them if the cost is negative. A second check, if there is one, names the
-- idempotency key. That holds the amount until a repeat has been told to enter it in the history, and then '1'.
local function adjust(first, last)
  local key, _, operand = check_at(first)
  local id_key = first < last and check_at(last)
  local seen, result, amount, is_in_debt = id_key and counters[id_key], APPLIED, operand.cost, false
  change_account(key, function(account)
    is_in_debt = account.debt and account.debt.lasting + account.debt.overrun + account.debt.unsure > 0
    if seen then
      result, amount = #seen == 8 and UNLOGGED or REPEATED, #seen == 8 and unpack_at('<d', seen) or 0
    elseif amount < 0 then
      amount = math.min(-amount, credits.sum_of(account.lots))
      account.lots = without_credits(account.lots, amount, true)
    elseif operand.expires_at <= now then
      result = EXPIRED
    else
      account.lots = with_lot(account.lots, operand.expires_at, amount)
      result = (#account.lots > MAX_LOTS * LOT_SIZE or credits.sum_of(account.lots) > MAX_COUNT) and FULL or APPLIED
    end
    if result < FULL then
      -- The first stamp after a reconnect is the slow one, so spare the next charge that.
      if account.lots ~= '' then
        books.next_stamp()
      end
      books.list_expiry(key)
      return true
    end
  end)
  if id_key and result < FULL then
    ttls[id_key], counters[id_key] = NEVER, seen and '1' or pack('<d', amount)
    books.list_expiry(id_key, now + GRANT_ID_MS)
  end
  answer(result)
  answer(amount)
  answer(is_in_debt and 1 or 0)
end

local function tidy(at)
  local key = check_at(at)
  change_account(key, function()
    books.tidy(key)
    return true
  end)
end

local actions = {
  [CONSUME] = consume, [WRITE_BACK] = settle, [PEEK] = peek, [SETTLE] = settle,
  [RESET] = reset, [RESET_SHORT] = reset_short, [CLEAR] = clear, [ADJUST] = adjust, [TIDY] = tidy,
}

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

-- A damaged counter starts afresh. It keeps what can be read of its account.
local function forget_unreadable_counters(first, last)
  local before = replied
  for at = first, last, CHECK_SIZE do
    local key, rule = check_at(at)
    if not pcall(run_with_account, inspect, key, rule, { cost = 0, slots = 1 }) then
      counters[key] = select(2, without_limits(counters[key]))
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
