-- Books a charge in the open account. Twin of lib/stores/memory/booking.ts.

-- Changes the credits used in this period, unless the period of `at` is over.
local function count_credits(limit, at, amount)
  if at < now or account.used_until <= now then
    local ends_at = credits.period_end(limit, at)
    if ends_at <= now then
      return
    elseif account.used_until <= now then
      account.used_until = ends_at
    end
  end
  local used = account.used + amount
  account.used = used < 0 and 0 or used < MAX_COUNT and used or MAX_COUNT
end
books.count_credits = count_credits

-- Takes the needed credits, if `is_charged`, and adds the account to the answer at `answer_at`.
-- Returns the credits taken, and the index of the balance in the reply if it is there.
local function spend(rule, at, answer_at, is_charged)
  local balance, needed = credits.figures()
  local spent, balance_at = is_charged and needed or 0, replied + 1
  if spent > 0 and rule.credited > 0 then
    count_credits(rule[rule.credited], at, spent)
  elseif balance + account.used == 0 then
    return 0
  end
  local lots, amount = account.lots, spent
  reply[answer_at], replied = reply[answer_at] + WITH_CREDITS, replied + 2
  reply[balance_at], reply[replied] = balance - spent, account.used
  while amount > 0 do
    local expires_at, held = unpack_at(LOT, lots)
    local taken = held < amount and held or amount
    reply[replied + 1], reply[replied + 2], replied = expires_at, taken, replied + 2
    reply[answer_at], amount = reply[answer_at] + WITH_LOT, amount - taken
    local later = #lots > LOT_SIZE and sub(lots, LOT_SIZE + 1) or ''
    lots = taken < held and pack(LOT, expires_at, held - taken) .. later or later
  end
  account.lots = lots
  return spent, balance_at
end
books.spend = spend

-- Books a charge that apply.lua has run through the limits. `segments` are their new ones. Returns the TTL and the counter.
function books.charge(counter, key, rule, cost, at, answer_at, ttl, generation, segments)
  books.take(counter, at)
  local has_money = rule.keep or account.lots ~= ''
  local spent = spend(rule, at, answer_at, true)
  if rule.keep and cost > 0 then
    local reset = rule.calendar > 0 and reply[answer_at + 3 * rule.calendar - 1] or 0
    local limit_used = reset > 0 and rule[rule.calendar].burst - reply[answer_at + 3 * rule.calendar - 2]
    record(key, rule, at, now, {
      cost = cost, credits = spent, uncounted = 0, made_at = at, period_end = reset > 0 and at + reset, limit_used = limit_used,
    })
  end
  if has_money then
    stamp(answer_at, cost > 0)
  end
  return put(ttl, generation, segments)
end

return books
