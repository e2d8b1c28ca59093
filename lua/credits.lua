-- Spends the open account's credits, which extend a rule's longest limit. Twin of lib/stores/memory/account.ts.
--
-- For each operation: apply the rule that `with_credits` returns, then call `spend`.

-- The balance, the credits that the operation needs, those that it refunds, and those that were
-- already spent on it during an outage.
local balance, needed, refunded, paid

local function sum_of(lots)
  local sum = 0
  for start = 1, #lots, LOT_SIZE do
    local _, amount = unpack_at(LOT, lots, start)
    sum = sum + amount
  end
  return sum
end
books.sum_of = sum_of

-- Wraps a limit, so that credits pay for the part of a cost that its quota cannot.
local function extended(limit)
  local decide, unrefusable = limit.decide, { at = now, cost = 0 }
  local function decide_with_credits(state, at, _, cost, taken, time, count, from, size, ends_at)
    cost = cost < 0 and math.min(0, cost + refunded) or cost
    local wait, remaining, reset, refill, data, new_time, new_count =
      decide(state, at, limit, cost, taken, time, count, from, size, ends_at)
    local shortfall = wait > 0 and cost - remaining or -remaining
    shortfall = shortfall < cost and shortfall or cost
    if shortfall > 0 and taken then
      -- A use that is written back after its window is not counted, and so needs no credits.
      local _, remaining_before = decide(state, at, limit, 0, taken, time, count, from, size, ends_at)
      shortfall = math.min(shortfall, remaining_before - remaining)
    end
    if paid > 0 then
      shortfall = math.max(shortfall, math.min(cost, paid))
    end
    local covered = shortfall < 0 and 0 or shortfall < balance and shortfall or balance
    needed = covered > needed and covered or needed
    if wait > 0 and balance > 0 and covered == cost then
      -- Credits pay for all of it, so the refusal's unchanged state is the right one.
      wait = 0
    elseif covered > 0 then
      taken = taken or covered == shortfall and unrefusable or nil
      return decide(state, at, limit, cost - covered, taken, time, count, from, size, ends_at)
    end
    return wait, remaining, reset, refill, data, new_time, new_count
  end
  return { id = limit.id, window = limit.window, decide = decide_with_credits, without_credits = limit }
end

-- Returns the rule to apply. `held` is the sum of the open account's lots.
local function with_credits(rule, held, refunded_now, paid_before)
  balance, refunded, paid = held, refunded_now, paid_before
  needed = paid < balance and paid or balance
  if rule.credited == 0 or balance + refunded == 0 then
    return rule
  elseif not rule.with_credits then
    rule.with_credits = { block = rule.block, unpack(rule) }
    rule.with_credits[rule.credited] = extended(rule[rule.credited])
  end
  return rule.with_credits
end
books.with_credits = with_credits

-- Changes the credits used in this period, unless the period of `at` is over.
local function count_credits(limit, at, amount)
  if at < now or account.used_until <= now then
    local _, _, reset = limit.decide(false, at, limit, math.max(1, limit.burst), { at = at, cost = 0 }, 0, 0, 1, 0, 0)
    if at + reset <= now then
      return
    elseif account.used_until <= now then
      account.used_until = at + reset
    end
  end
  local used = account.used + amount
  account.used = used < 0 and 0 or used < MAX_COUNT and used or MAX_COUNT
end
books.count_credits = count_credits

-- Takes the needed credits, if `is_charged`, and adds the account to the answer at `answer_at`.
-- Returns the credits taken, and the index of the balance in the reply if it is there.
local function spend(rule, at, answer_at, is_charged)
  local spent, balance_at = is_charged and needed or 0, replied + 1
  if spent > 0 and rule.credited > 0 then
    count_credits(rule[rule.credited], at, spent)
  elseif balance + account.used == 0 then
    return 0
  end
  local lots, amount, count_at = account.lots, spent, replied + 4
  reply[answer_at], replied = reply[answer_at] + WITH_CREDITS, count_at
  reply[balance_at], reply[balance_at + 1], reply[balance_at + 2], reply[count_at] = balance - spent, account.used, 0, 0
  while amount > 0 do
    local expires_at, held = unpack_at(LOT, lots)
    local taken = held < amount and held or amount
    reply[replied + 1], reply[replied + 2], replied = expires_at, taken, replied + 2
    reply[count_at], amount = reply[count_at] + 1, amount - taken
    local later = #lots > LOT_SIZE and sub(lots, LOT_SIZE + 1) or ''
    lots = taken < held and pack(LOT, expires_at, held - taken) .. later or later
  end
  account.lots = lots
  return spent, balance_at
end
books.spend = spend
