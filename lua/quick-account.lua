-- The quick way through an account, for apply.lua. It takes the usual layout: the account, any past usage,
-- any credits, and then the limits. with-account.lua takes any other, and debts.
--
-- Nearly every charge changes only a few sums, so this file patches those. It leaves any other to books.lua.

-- A whole counter, with unchanged bytes around the latest rows or the first lot's amount. One `pack` makes one
-- string, and Redis hashes every byte of each string that is made.
local AROUND_ROWS = '<I2I6I6I6I6I2dI6c0BI6I6I6i6i6i6I6BI6I6I6i6i6i6I6c0'
local AROUND_AMOUNT, AFTER_USED_UNTIL = '<I2I6I6I6I6I2dI6c0I6c0', 43

-- The open counter, what its account holds, and where its parts begin.
local opened, account_until, account_size, stamp, used, used_until
local rows_at, keep, lot_at, lot_expires_at, lot_amount, limits_at

-- Opens a counter whose first segment has these fields, or a new one. Returns the rule to apply and the
-- fields of the first limit's segment, with false for its id if there is none. Returns nothing if it cannot.
function credits.open(counter, rule, is_write_back, id, expires_at, count, size, from)
  opened, rows_at, lot_at = counter, false, false
  if rule.unsure or counter and id ~= ACCOUNT_ID then
    return
  elseif not counter then
    return with_credits(rule, 0, 0, 0), false, 0, 0, 0, 0, 0
  end
  local reset_at
  stamp, used_until, reset_at = unpack_at(ACCOUNT, counter, from)
  account_until, account_size, used = expires_at, size, used_until > now and count or 0

  local held, time = 0, 0
  repeat
    limits_at = from + size
    if limits_at > #counter then
      id, expires_at = false, 0
      break
    end
    id, expires_at, time, count, size, from = unpack_at(HEADER, counter, limits_at)
    if id == USAGE_ID then
      rows_at, keep = from, count
    elseif id == CREDITS_ID then
      lot_at, lot_expires_at, lot_amount = from, unpack_at(LOT, counter, from)
      held = size == LOT_SIZE and lot_amount or sum_of(sub(counter, from, from + size - 1))
    end
  until id ~= USAGE_ID and id ~= CREDITS_ID
  if not (is_write_back and (lot_at or reset_at > 0) or lot_at and lot_expires_at <= now) then
    return with_credits(rule, held, 0, 0), id, expires_at, time, count, size, from
  end
end

-- The counter with a use added to its latest day and period, if it falls in them and changes only their sums.
local function with_use(rule, at, cost, answer_at, generation, expires_at, rest)
  local day_kind, day_start, day_end, day_quota, day_used, day_credits, day_overage, _,
    kind, start, finish, quota, sum, credits_used, overage, counted = unpack_at(TWO_ROWS, opened, rows_at)
  local calendar = rule[rule.calendar]
  local reset = calendar and reply[answer_at + 3 * rule.calendar - 1] or 0
  local after = counted + cost - needed
  if at < day_start or at < start or now >= day_end or now >= finish or sum + cost > MAX_COUNT
    or day_kind + kind ~= PERIOD_ROW or overage > sum - credits_used
    or reset > 0 and (at + reset ~= finish or calendar.burst - reply[answer_at + 3 * rule.calendar - 2] ~= after)
    or keep ~= rule.keep or day_quota ~= quota or quota ~= (calendar and calendar.quota or MAX_COUNT) then
    return
  end
  local over = after <= quota and 0 or after - (counted > quota and counted or quota)
  return pack(
    AROUND_ROWS, generation, ACCOUNT_ID, expires_at, 0, used, account_size, stamp + 1, used_until,
    sub(opened, AFTER_USED_UNTIL, rows_at - 1),
    day_kind, day_start, day_end, quota, day_used + cost, day_credits + needed, day_overage + over, 0,
    kind, start, finish, quota, sum + cost, credits_used + needed, overage + over, after, rest
  )
end

-- The counter with its account patched and `segments` for its limits, if that is enough.
local function patched(rule, cost, at, answer_at, generation, segments)
  if needed > 0 then
    if needed >= lot_amount or used + needed > MAX_COUNT then
      return
    end
    used, used_until = used + needed, used_until > now and used_until or period_end(rule[rule.credited], at)
  end
  local expires_at = used > 0 and used_until > now + ACCOUNT_MS and used_until or now + ACCOUNT_MS
  local rest_at = lot_at and lot_at + LOT_SIZE or rows_at + 2 * ROW_SIZE
  local rest = rest_at < limits_at and sub(opened, rest_at, limits_at - 1) .. segments or segments
  if not rule.keep then
    return lot_at and pack(
      AROUND_AMOUNT, generation, ACCOUNT_ID, expires_at, 0, used, account_size, stamp + 1, used_until,
      sub(opened, AFTER_USED_UNTIL, lot_at + 5), lot_amount - needed, rest
    )
  elseif rows_at then
    rest = lot_at and pack('<c0I6c0', sub(opened, rows_at + 2 * ROW_SIZE, lot_at + 5), lot_amount - needed, rest) or rest
    return with_use(rule, at, cost, answer_at, generation, expires_at, rest)
  end
end

-- Books a charge that the limits have taken. `segments` are their new ones. Returns the TTL and the counter.
function credits.close(key, rule, cost, at, answer_at, ttl, generation, segments)
  if opened and not (rows_at or lot_at or rule.keep) and used == 0 and account_until > now then
    -- The account only remembers a reset, or credits that are gone.
    return math.max(ttl, account_until - now), sub(opened, 1, limits_at - 1) .. segments
  end
  local counter = (rows_at or lot_at) and cost > 0 and stamp >= lost_touch_at * 1000
    and patched(rule, cost, at, answer_at, generation, segments)
  if not counter then
    return load_books().charge(opened, key, rule, cost, at, answer_at, ttl, generation, segments)
  end
  local reply, last, flags = reply, replied + 1, WITH_STAMP
  if balance + used > 0 then
    reply[last], reply[last + 1], last, flags = balance - needed, used, last + 2, WITH_CREDITS + WITH_STAMP
  end
  if needed > 0 then
    reply[last], reply[last + 1], last, flags = lot_expires_at, needed, last + 2, flags + WITH_LOT
  end
  reply[answer_at], reply[last], replied = generation + flags, stamp + 1, last
  return NEVER, counter
end

return credits
