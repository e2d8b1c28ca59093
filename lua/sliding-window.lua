-- The two-counter estimate: the previous window, weighted by its overlap, plus the current one.
-- Returns a `decide` function: see rules.lua. Twin of lib/algorithms/sliding-window.ts.
--
-- The state is the time of the last change and the count of its window. The data is the previous count.

-- When the estimate falls to `used`, relative to the end of the current window. It can be negative.
local function falls_to(used, current, previous, window)
  if current <= used then
    return -mul_div(used - current, window, previous)
  end
  return window - mul_div(used, window, current)
end

return function(counter, now, limit, cost, taken, saved_at, current, from)
  local quota, window = limit.quota, limit.window
  local saved_previous = counter and unpack_at('<I6', counter, from)
  local previous = saved_previous or 0
  local at = now > saved_at and now or saved_at
  local start = at - at % window
  if saved_at < start then
    current, previous = 0, saved_at >= start - window and current or 0
  end
  local ends_in = start + window - now

  if taken then
    local belongs_at = cost < 0 and taken.at or now
    if belongs_at >= start then
      current = corrected(current, cost)
    elseif belongs_at >= start - window then
      previous = corrected(previous, cost)
    end
  end
  local carried, part = mul_div(previous, start + window - at, window)
  if part > 0 then
    carried = carried + 1
  end

  local wait = 0
  if not taken then
    if carried + current + cost <= quota then
      current = current + cost
    else
      wait = cost > quota and NEVER or ends_in + falls_to(quota - cost, current, previous, window)
    end
  end

  local used = carried + current
  local reset = current > 0 and ends_in + window or previous > 0 and ends_in or 0
  local shown = used < quota and used or quota
  local refill = shown > 0 and ends_in + falls_to(shown - 1, current, previous, window) or 0
  return wait, quota - used, reset, refill, previous ~= saved_previous and pack('<I6', previous), at, current
end
