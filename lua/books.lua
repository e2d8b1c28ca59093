-- The quick way through an account, for apply.lua. It takes the usual layout: the account, any past usage,
-- any credits, and then the limits. with-account.lua takes any other, and debts.

-- Opens a counter whose first segment has these fields, or a new one. Returns the rule to apply and the
-- fields of the first limit's segment, with false for its id if there is none. Returns nothing if it cannot.
function books.open(counter, rule, is_write_back, id, expires_at, used, size, from)
  if not counter then
    books.take(false)
    return not rule.unsure and with_credits(rule, 0, 0, 0), false, 0, 0, 0, 0, 0
  elseif id ~= ACCOUNT_ID or rule.unsure then
    return
  end
  local last_stamp, used_until, reset_at = unpack_at(ACCOUNT, counter, from)
  account.expires_at, account.stamp, account.used_until, account.reset_at = expires_at, last_stamp, used_until, reset_at
  account.used, account.gaps = used_until > now and used or 0, sub(counter, from + ACCOUNT_SIZE, from + size - 1)

  local rows, lots, held, length, time, count = '', '', 0, #counter, 0, 0
  repeat
    from = from + size
    if from > length then
      id, expires_at = false, 0
      break
    end
    id, expires_at, time, count, size, from = unpack_at(HEADER, counter, from)
    if id == USAGE_ID then
      rows, account.keep, account.rows_until = sub(counter, from, from + size - 1), count, expires_at
    elseif id == CREDITS_ID then
      local first_expiry, first_amount = unpack_at(LOT, counter, from)
      if is_write_back or first_expiry <= now then
        return
      end
      lots = sub(counter, from, from + size - 1)
      held = size == LOT_SIZE and first_amount or sum_of(lots)
    end
  until id ~= USAGE_ID and id ~= CREDITS_ID
  if is_write_back and reset_at > 0 then
    return
  end
  account.rows, account.lots, account.expired_lots, account.debt = rows, lots, '', false
  return with_credits(rule, held, 0, 0), id, expires_at, time, count, size, from
end

-- Books a charge that the limits have taken. `segments` are their new ones. Returns the TTL and the counter.
function books.close(key, rule, cost, at, answer_at, ttl, generation, segments)
  local has_money = rule.keep or balance > 0
  local spent = spend(rule, at, answer_at, true)
  if rule.keep and cost > 0 then
    local reset = rule.calendar > 0 and reply[answer_at + 3 * rule.calendar - 1] or 0
    local period_end = reset > 0 and at + reset
    if not record_quickly(rule, at, cost, spent, period_end) then
      local limit_used = period_end and rule[rule.calendar].burst - reply[answer_at + 3 * rule.calendar - 2]
      record(key, rule, at, now, cost, spent, 0, period_end, limit_used)
    end
  end
  if has_money then
    stamp(answer_at, cost > 0)
  end
  return put(ttl, generation, segments)
end

return books
