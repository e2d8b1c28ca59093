-- Refills the quota each window, up to the burst.
-- Returns a `decide` function: see rules.lua. Twin of lib/algorithms/token-bucket.ts.
--
-- The state is the time of the last change and the whole tokens missing then. The data is the refilled
-- part of the next token, in units of 1/window. With whole numbers, no rounding error adds up.

-- The time that `tokens` take to refill, if `part` of the first one has refilled already.
local function refill_time(tokens, part, rate, window)
  local ms, rest = mul_div(tokens, window, rate)
  ms = ms + math.ceil((rest - part) / rate)
  return ms < MAX_MS and ms or MAX_MS
end

return function(counter, now, limit, cost, taken, at, used, from)
  local burst, window = limit.burst, limit.window
  local rate, part = limit.quota > 0 and limit.quota or 1, 0
  if not counter then
    at = now
  else
    part = unpack_at('<I6', counter, from)
    if part >= window then
      error('unreadable state')
    elseif now > at then
      local tokens, rest = mul_div(now - at, rate, window)
      at, used, part = now, used - tokens, part + rest
      if part >= window then
        used, part = used - 1, part - window
      end
    end
  end

  if cost < 0 then
    -- Tokens that have refilled since the charge are not refunded again.
    local held = taken.cost - mul_div(math.max(0, at - taken.at), rate, window)
    used = used - math.max(0, math.min(-cost, held))
  end
  if used <= 0 then
    used, part = 0, 0
  end

  local wait = 0
  if not taken and used + cost > burst then
    wait = cost > burst and NEVER or at - now + refill_time(used + cost - burst, part, rate, window)
  elseif cost > 0 and used + cost <= MAX_COUNT then
    -- An older write-back counts from the last change, unless it would have refilled by then.
    if not taken or at - now < refill_time(math.max(burst, cost), 0, rate, window) then
      used = used + cost
    end
  end

  local reset = used > 0 and at - now + refill_time(used, part, rate, window) or 0
  local needed = used < burst and 1 or used - burst + 1
  local refill = used > 0 and burst > 0 and at - now + refill_time(needed, part, rate, window) or 0
  return wait, burst - used, reset, refill, pack('<I6', part), at, used
end
