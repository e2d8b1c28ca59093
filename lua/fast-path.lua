-- Charges operations for as long as they fit and their counters are plain, which nearly all do.
-- If that is the whole batch, the files from carry-over.lua to driver.lua never run.

-- The position of the next operation in the batch, and the last index of the reply that is final.
local operation_at, answered = checks_at, replied

-- Returns or raises an error at the first operation that it cannot handle, and leaves that one unchanged.
-- It takes arguments in place of upvalues, which Redis would allocate on every call.
local function fast_path(batch, checks_end, rules, counters, ttls, apply)
  local byte, operand_at, cost, made_at = string.byte, 0, 0, 0
  -- The key, TTL and counter of an operation's earlier checks, until its last check fits too.
  local staged, staged_count = nil, 0
  for at = operation_at, checks_end, CHECK_SIZE do
    local action, more, times, key, rule, high, low = byte(batch, at, at + CHECK_SIZE - 1)
    if action > WRITE_BACK then
      return
    elseif high * 256 + low ~= operand_at then
      operand_at = high * 256 + low
      cost, made_at = unpack_at('<dd', batch, operand_at)
      made_at = made_at < now and made_at or now
    end

    rule = rules[rule]
    local ttl, counter = apply(counters[key], rule, cost * times, times, action == WRITE_BACK, made_at, key)
    if not counter then
      return
    elseif action == WRITE_BACK then
      -- A use that passes a hard limit, or may, is a debt.
      local limit = rule[rule.credited]
      if rule.unsure or limit and not limit.soft and (limit.quota == 0 or reply[answered + 3 * rule.credited - 1] < 0) then
        return
      elseif made_at < now then
        -- A write-back is counted at its own time, but answered with the current figures.
        replied = answered
        if not select(2, apply(counter, rule, 0, 1, false, now, key)) then
          return
        end
        local time_at = answered + 3 * #rule + 2
        for index = replied, time_at, -1 do
          reply[index + 1] = reply[index]
        end
        ttl, replied = ttl - (now - made_at), replied + 1
        reply[answered + 1], reply[time_at] = reply[answered + 1] + WITH_TIME, made_at
      end
    end

    if more > 0 then
      staged = staged or {}
      staged[staged_count + 1], staged[staged_count + 2], staged[staged_count + 3] = key, ttl, counter
      staged_count = staged_count + 3
    else
      ttls[key], counters[key], operation_at, answered = ttl, counter, at + CHECK_SIZE, replied
      while staged_count > 0 do
        key = staged[staged_count - 2]
        ttls[key], counters[key], staged_count = staged[staged_count - 1], staged[staged_count], staged_count - 3
      end
    end
  end
end

-- An error is ignored here. driver.lua runs that operation again, and reports it.
pcall(fast_path, batch, checks_end, rules, counters, ttls, apply)
replied = answered
