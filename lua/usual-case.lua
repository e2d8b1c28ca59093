-- Nearly every request charges plain counters, and fits. A batch of only those is answered here, and
-- the driver's functions are never built.

-- Where the next request starts in the batch, and the last place in the reply before its answer.
local head, answered = checks_at, replied
-- Most checks of a batch have the same order, so one table serves them all. `from` is its position,
-- and `slots` its repeats. Write-backs share no order, so theirs is always read.
local usual_order = { cost = 0, slots = 0, taken = false, from = 0 }

-- Charges the checks of a request from `at` on. Their counters change only if each is plain and fits.
-- Gives where the next request starts.
local function charge_plain(at)
  local action, more, times, key, rule, high, low = string.byte(batch, at, at + CHECK_SIZE - 1)
  if action > WRITE_BACK then
    return
  end
  local order, from, made_at = usual_order, high * 256 + low, now
  if from ~= order.from or times ~= order.slots then
    local cost, time = unpack_at('<dd', batch, from)
    order.cost, order.slots, order.taken, order.from = cost * times, times, action == WRITE_BACK, from
    made_at = time < made_at and time or made_at
  end

  local before = replied
  local ttl, counter = apply(counters[key], rules[rule], order, made_at)
  if not counter then
    return
  elseif made_at < now then
    -- Answer with the figures as they stand now. This invalidates the cached order.
    replied, order.cost, order.taken, order.from = before, 0, false, 0
    if not select(2, apply(counter, rules[rule], order, now)) then
      return
    end
    ttl, replied = ttl - (now - made_at), replied + 1
    reply[before + 1], reply[replied] = reply[before + 1] + WITH_TIME, made_at
  end

  local next_at = more == 0 and at + CHECK_SIZE or charge_plain(at + CHECK_SIZE)
  if next_at then
    ttls[key], counters[key] = ttl, counter
  end
  return next_at
end

-- Stops, or raises an error, at the first request that is not of the usual kind.
local function charge_usual_requests()
  local at = head
  while at and at < checks_end do
    at = charge_plain(at)
    if at then
      head, answered = at, replied
    end
  end
end

pcall(charge_usual_requests)
replied = answered
