-- The two-counter estimate: the previous window, weighted by its overlap, plus the current one.
-- State: the start and the count of the current window. The text is the count of the previous one.

return function(counter, now, limit, cost, taken, saved_start, current, from)
  local quota, window = limit.quota, limit.window
  local saved_previous = counter and unpack_at('<I6', counter, from)
  local previous = saved_previous or 0
  local at = now > saved_start and now or saved_start
  local start = at - at % window
  if saved_start < start then
    current, previous = 0, saved_start >= start - window and current or 0
  end
  local finish = start + window

  if cost < 0 then
    if taken.at >= start then
      current = math.max(0, current + cost)
    elseif taken.at >= start - window then
      previous = math.max(0, previous + cost)
    end
  end
  local carried, part = mul_div(previous, finish - at, window)
  if part > 0 then
    carried = carried + 1
  end

  local wait = 0
  if not taken and carried + current + cost > quota then
    if cost > quota then
      wait = NEVER
    elseif current + cost <= quota then
      wait = finish - mul_div(quota - current - cost, window, previous) - now
    else
      wait = finish + window - mul_div(quota - cost, window, current) - now
    end
  elseif cost > 0 and current + cost <= MAX_COUNT then
    current = current + cost
  end

  local used = carried + current
  local reset = current > 0 and finish + window - now or previous > 0 and finish - now or 0
  local text = previous ~= saved_previous and pack('<I6', previous)
  return wait, used < quota and quota - used or 0, reset, text, start, current
end
