-- Use that neither a hard limit nor credits have paid for. Twin of lib/stores/memory/booking.ts.
--
--   lasting    owed under a quota of 0. It stays until it is paid
--   overrun    owed under another quota. It is never more than what the limit is over, so it ends with the period
--   unsure     used while the caller's plan could not be looked up. It is owed if the real limit turns out to be over
--   at         the time of the latest of these uses
--   repaid     credits that have paid debts lately, and their expiry time. The refund of a charge up to `at` returns those

-- An unsure debt waits 400 days for the caller's own limit.
local UNSURE_DEBT_MS = 34560000000

local function with_lot(lots, expires_at, amount)
  if expires_at <= now or amount == 0 then
    return lots
  end
  local start = 1
  while start <= #lots and unpack_at(LOT, lots, start) < expires_at do
    start = start + LOT_SIZE
  end
  local stop = start
  if start <= #lots and unpack_at(LOT, lots, start) == expires_at then
    amount, stop = amount + select(2, unpack_at(LOT, lots, start)), start + LOT_SIZE
  end
  return sub(lots, 1, start - 1) .. pack(LOT, expires_at, amount) .. sub(lots, stop)
end

-- Takes `amount` from the lots that expire first, or last. Returns the lots left, and the expiry of the last one touched.
local function without_credits(lots, amount, from_last)
  local expires_at, held
  while amount > 0 do
    expires_at, held = unpack_at(LOT, lots, from_last and #lots - LOT_SIZE + 1 or 1)
    local rest = held > amount and pack(LOT, expires_at, held - amount) or ''
    lots = from_last and sub(lots, 1, -LOT_SIZE - 1) .. rest or rest .. sub(lots, LOT_SIZE + 1)
    amount = amount - held
  end
  return lots, expires_at
end

-- Which part of a debt an unpaid use adds to, and how much. `remaining` is that of the limit that credits extend.
local function owed_for(rule, unpaid, remaining)
  local limit = rule[rule.credited]
  if rule.unsure then
    return 'unsure', unpaid
  elseif not limit or limit.soft then
    return 'overrun', 0
  elseif limit.quota == 0 then
    return 'lasting', unpaid
  end
  return 'overrun', math.min(unpaid, -remaining)
end

local function add_debt(account, part, amount, at, expires_at)
  local debt = account.debt or { lasting = 0, overrun = 0, unsure = 0, repaid = 0, repaid_expires_at = 0, expires_at = 0 }
  debt[part], debt.at = math.min(MAX_COUNT, debt[part] + amount), at
  debt.expires_at, account.debt = math.max(debt.expires_at, expires_at), debt
end

-- Brings the debt up to date, cancels it by a refund, and pays it from the credits. Returns the counter,
-- the credits paid, and the part of the refund that has gone back to credits.
local function collect(account, counter, rule, refund, charge)
  local debt, limit = account.debt, rule[rule.credited]
  if not limit then
    debt.unsure = rule.unsure and math.max(0, debt.unsure - refund) or debt.unsure
    return counter, 0, 0
  end
  local plain, extras = take_apart(counter, rule)
  local segments = segments_of(plain)
  local own = segments[rule.credited]
  local function correct_limit(cost)
    if own.expires_at <= extras.now then
      return limit.decide(false, extras.now, limit, 0, nil, 0, 0, 1, 0, 0)
    end
    local taken = { at = debt.at + extras.now - now, cost = MAX_COUNT }
    return limit.decide(own.data, extras.now, limit, cost, taken, own.time, own.count, 1, #own.data, own.expires_at)
  end

  local is_prepaid = limit.quota == 0 and not limit.soft
  local part = is_prepaid and 'lasting' or 'overrun'
  debt[part], debt.unsure = math.min(MAX_COUNT, debt[part] + debt.unsure), 0
  debt.overrun = math.min(debt.overrun, math.max(0, -select(2, correct_limit(0))))
  local debt_at = debt.at + extras.now - now
  -- Credits are all alike, but an overrun has nothing to do with a charge from before its period or a reset.
  if refund > 0 and not is_prepaid
    and (charge.generation ~= unpack_at(GENERATION, plain) or credits.period_end(limit, charge.at) <= debt_at) then
    refund = 0
  end
  local cancelled = math.min(refund, debt[part])
  local returned = refund > 0 and charge.at <= debt_at and math.min(refund - cancelled, debt.repaid) or 0
  debt[part], debt.repaid = debt[part] - cancelled, debt.repaid - returned
  account.lots = with_lot(account.lots, debt.repaid_expires_at, returned)

  local paid = math.min(credits.sum_of(account.lots), debt.overrun + debt.lasting)
  debt.lasting = debt.lasting - math.max(0, paid - debt.overrun)
  debt.overrun = limit.soft and 0 or math.max(0, debt.overrun - paid)
  if paid == 0 then
    return counter, 0, returned
  end
  account.lots, debt.repaid_expires_at = without_credits(account.lots, paid)
  debt.repaid, debt.expires_at = math.min(MAX_COUNT, debt.repaid + paid), math.max(debt.expires_at, now + DAY)

  local _, _, reset, _, data, time, count = correct_limit(-paid)
  segments[rule.credited] = reset > 0
      and { id = own.id, expires_at = extras.now + reset, time = time, count = count, data = data or own.data }
    or { id = own.id, expires_at = 0, time = 0, count = 0, data = '' }
  local updated = sub(plain, 1, FIRST_SEGMENT_AT - 1)
  for _, segment in ipairs(segments) do
    updated = updated .. packed(segment)
  end
  return select(2, put_together(plain, extras, 0, updated)), paid, returned
end
