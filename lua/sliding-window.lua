-- The two-counter estimate: the previous window, weighted by its overlap, plus the current one.
-- State: the start of the current window, its count, and the count of the previous one.

local STATE = '<I6I6I6'

return function(state, now, limit, cost, taken)
  local quota, window = limit.quota, limit.window
  local saved_start, current, previous = 0, 0, 0
  if state then
    saved_start, current, previous = unpack_at(STATE, state)
  end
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
  return wait, used < quota and quota - used or 0, reset, pack(STATE, start, current, previous)
end
