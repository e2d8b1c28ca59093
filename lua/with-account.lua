-- Runs an operation of counter.lua on a counter that may have an account. It takes the account out before
-- the operation, books what that has done, and puts the account back. Twin of lib/stores/memory/booking.ts.

local function has_account(counter)
  return counter and string.find(counter, ACCOUNT_MARK, FIRST_SEGMENT_AT, true)
end

-- What remains of one limit, in the answer at `answer_at`.
local function remaining_in(answer_at, position)
  local has_waits = reply[answer_at] % WITH_BLOCK >= WITH_WAITS
  return position > 0 and reply[answer_at + (has_waits and 4 or 3) * position - 2]
end

-- Returns the TTL that these segments need, and the expiry time of one limit if it is live at `at`.
local function times_of(generation, segments, limit, at)
  local ttl, limit_end = 0, nil
  for _, segment in ipairs(segments ~= '' and segments_of(pack(GENERATION, generation) .. segments) or {}) do
    ttl = math.max(ttl, segment.expires_at - now)
    limit_end = limit and segment.id == limit.id and segment.expires_at > at and segment.expires_at or limit_end
  end
  return ttl, limit_end
end

-- Leaves out of a write-back the uses that came before the latest reset. Returns their cost, and whether that is all.
local function leave_out_before(reset_at, operand)
  local later, has_later = 0, false
  for start = 1, #operand.uses, 16 do
    local at, cost = unpack_at('<dd', operand.uses, start)
    later, has_later = later + (at > reset_at and cost or 0), has_later or at > reset_at
  end
  local uncounted = math.max(0, operand.cost - later)
  operand.cost = operand.cost - uncounted
  if not has_later then
    operand.slots, operand.blocked_until = 0, 0
  end
  return uncounted, not has_later
end

-- Returns the TTL and the counter, if it has changed.
local function run_with_account(operation, key, rule, operand)
  local counter, answer_at, cost, is_settlement = counters[key], replied + 1, operand.cost, operation == correct
  local needs_account = is_settlement and (operand.stamp > 0 or operand.returned ~= '' or operand.uses == '')
  if not (rule.keep or needs_account or has_account(counter)) then
    local ttl, updated = operation(counter, rule, operand)
    if not is_settlement or select(2, owed_for(rule, cost, remaining_in(answer_at, rule.credited))) <= 0 then
      return ttl, updated
    end
    -- It leaves a debt, so run it again with an account.
    replied = answer_at - 1
  end

  local account, at = load_books().account, math.min(operand.made_at or now, now)
  local generation, segments = books.take(counter, at)
  -- A balance that 0.2 stored has a TTL until it is written again.
  local is_changed = account.lots ~= '' and account.expires_at == 0
  local bare = segments ~= '' and pack(GENERATION, generation) .. segments or generation and blank(rule, generation)
  local limit, returned, paid, uncounted, is_all_uncounted = rule[rule.credited], 0, 0, 0, false
  if is_settlement then
    if cost < 0 and not (counter and books.has_charge(operand.stamp)) then
      cost, operand.cost, operand.returned = 0, 0, ''
    end
    for start = 1, #operand.returned, LOT_SIZE do
      account.lots = with_lot(account.lots, unpack_at(LOT, operand.returned, start))
    end
    -- A quota of 0 pays for nothing, whatever the instance knew of the credits.
    returned, paid = credits.sum_of(operand.returned), limit and limit.quota == 0 and math.max(0, cost) or operand.paid
    uncounted, is_all_uncounted = leave_out_before(account.reset_at, operand)
  end
  local collected, debt = 0, account.debt
  if debt then
    local more
    is_changed = is_changed or limit and debt.unsure > 0
    bare, collected, more = collect(account, bare, rule, is_settlement and math.max(0, -cost - returned) or 0, operand.taken)
    returned = returned + more
  end

  local present = now + (rule.keep and bare and skew_of(segments_of(bare)) or 0)
  local has_money = rule.keep or account.lots ~= ''
  local ttl, updated = operation(bare, credits.with_credits(rule, credits.sum_of(account.lots), returned, paid), operand)
  local is_charged = is_settlement or operation == charge
  if is_charged and not ttl then
    return
  elseif not is_charged and (operation == inspect or not ttl) then
    ttl, updated = operation ~= inspect and (is_changed or collected > 0), bare
  end
  if collected > 0 then
    books.count_credits(limit, now, collected)
  end
  if limit and returned > 0 then
    books.count_credits(limit, math.min(operand.taken.at, now), -returned)
  end
  local spent, balance_at = books.spend(rule, at, answer_at, is_charged)
  if balance_at and at < now then
    reply[balance_at] = credits.sum_of(sub(account.lots, books.first_live(account.lots, 1, #account.lots, now)))
  end

  generation, segments = reply[answer_at] % 65536, updated and sub(updated, FIRST_SEGMENT_AT) or ''
  local calendar = rule.keep and rule[rule.calendar]
  local longest, period_end = times_of(generation, segments, calendar, present)
  if is_charged and cost > 0 and (is_settlement or rule.unsure and account.lots ~= '') then
    local part, amount = owed_for(rule, cost - spent, remaining_in(answer_at, rule.credited))
    if amount > 0 then
      add_debt(account, part, amount, at, now + (part == 'unsure' and has_money and UNSURE_DEBT_MS or longest))
    end
  end
  debt = account.debt
  if debt and debt.lasting + debt.overrun > 0 then
    reply[answer_at] = reply[answer_at] + WITH_DEBT
    answer(debt.lasting + debt.overrun)
  elseif debt and debt.unsure + debt.repaid == 0 then
    account.debt = false
  end
  if not ttl then
    return
  end

  if rule.keep and collected > 0 then
    books.record(key, rule, present, present, { cost = 0, credits = collected, uncounted = 0, period_end = period_end })
  end
  if rule.keep and is_charged and cost ~= 0 then
    -- After a reset, the limits hold nothing to refund.
    local is_void = cost < 0 and operand.taken.generation ~= generation
    books.record(key, rule, is_settlement and operand.taken.at or present, present, {
      cost = cost, credits = spent - returned, uncounted = is_void and cost + returned or math.max(0, uncounted - spent),
      made_at = at, period_end = period_end, limit_used = period_end and calendar.burst - remaining_in(answer_at, rule.calendar),
    })
  end
  if is_charged and has_money then
    books.stamp(answer_at, cost > 0)
  end
  if is_all_uncounted then
    -- It is not in the limits, so its refund must find another generation.
    reply[answer_at] = reply[answer_at] - generation + (generation + 1) % 65536
  end
  return books.put(longest, generation, segments)
end

-- Returns the TTL and the counter, with its limits removed and its account kept.
local function without_limits(counter, reset_at)
  if not reset_at and not has_account(counter) then
    return 0, false
  end
  local account = load_books().account
  local generation = books.take(counter, now)
  if reset_at then
    account.reset_at, account.expires_at = reset_at, math.max(account.expires_at, now + DAY)
  end
  local debt = account.debt
  account.used, account.used_until, account.debt = 0, 0, debt and debt.lasting + debt.repaid > 0 and debt
  if debt then
    debt.overrun, debt.unsure, debt.at = 0, 0, math.min(debt.at, now - 1)
  end
  books.restart_period()
  microseconds = microseconds + (generation == (microseconds + 1) % 65536 and 2 or 1)
  return books.put(0, microseconds % 65536, '')
end

-- Calls `change` with a counter's account open. If that returns true, it stores the account.
local function change_account(key, change)
  local account = load_books().account
  local generation, segments = books.take(counters[key], now)
  if not change(account) then
    return
  end
  microseconds = microseconds + 1
  generation = generation or microseconds % 65536
  local is_readable, ttl = pcall(times_of, generation, segments)
  ttls[key], counters[key] = books.put(is_readable and ttl or 0, generation, is_readable and segments or '')
end
