-- Nearly every request charges plain counters, and fits. A batch of only those is answered here, and
-- the driver's functions are never built.

-- Where the next request starts in the batch, and the last place in the reply before its answer.
local head, answered = checks_at, replied

-- Stops, or raises an error, at the first request that is not of the usual kind. What it needs comes as
-- arguments, since Redis would allocate an upvalue for each on every call.
local function charge_usual_requests(batch, checks_end, rules, counters, ttls, apply)
  local byte, order_at, cost, made_at = string.byte, 0, 0, 0
  -- The results of a request's earlier checks, until its last is known to fit.
  local staged, staged_count = nil, 0
  for at = head, checks_end, CHECK_SIZE do
    local action, more, times, key, rule, high, low = byte(batch, at, at + CHECK_SIZE - 1)
    if action > WRITE_BACK then
      return
    elseif high * 256 + low ~= order_at then
      order_at = high * 256 + low
      cost, made_at = unpack_at('<dd', batch, order_at)
      made_at = made_at < now and made_at or now
    end

    local ttl, counter = apply(counters[key], rules[rule], cost * times, times, action == WRITE_BACK, made_at)
    if not counter then
      return
    elseif made_at < now then
      -- Answer with the figures as they stand now.
      replied = answered
      if not select(2, apply(counter, rules[rule], 0, 1, false, now)) then
        return
      end
      ttl, replied = ttl - (now - made_at), replied + 1
      reply[answered + 1], reply[replied] = reply[answered + 1] + WITH_TIME, made_at
    end

    if more > 0 then
      staged = staged or {}
      staged[staged_count + 1], staged[staged_count + 2], staged[staged_count + 3] = key, ttl, counter
      staged_count = staged_count + 3
    else
      ttls[key], counters[key], head, answered = ttl, counter, at + CHECK_SIZE, replied
      while staged_count > 0 do
        key = staged[staged_count - 2]
        ttls[key], counters[key], staged_count = staged[staged_count - 1], staged[staged_count], staged_count - 3
      end
    end
  end
end

pcall(charge_usual_requests, batch, checks_end, rules, counters, ttls, apply)
replied = answered
