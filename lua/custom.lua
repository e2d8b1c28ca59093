-- Fits an app's algorithm, which takes and gives its state as a string, to what segments.lua calls.

return function(decide)
  return function(counter, now, limit, cost, taken, time, count, from, size)
    local text = counter and sub(counter, from, from + size - 1)
    -- As the app's TypeScript twin gets them.
    limit.slots, limit.monthly = limit.max_entries, limit.monthly or false
    local wait, remaining, reset, new_text, new_time, new_count = decide(text, now, limit, cost, taken, time, count)
    if wait > 0 and not taken then
      new_text, new_time, new_count = text, time, count
    end
    new_time, new_count = new_time or 0, new_count or 0
    local refill = 0
    if reset > 0 and remaining < limit.burst then
      refill = decide(new_text or text, now, limit, math.max(0, remaining) + 1, nil, new_time, new_count)
    end
    -- Adding 0 makes a bad answer fail here, and not the whole batch later.
    return wait + 0, remaining + 0, reset + 0, math.min(refill, reset), new_text ~= text and new_text, new_time, new_count
  end
end
