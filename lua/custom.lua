-- Adapts an app's algorithm, whose state is one string, to the `decide` function of rules.lua.
-- Returns a function that takes the first and returns the second. Twin of lib/algorithms/custom.ts.

return function(decide)
  return function(counter, now, limit, cost, taken, time, count, from, size)
    local data = counter and sub(counter, from, from + size - 1)
    -- The app's Lua gets the same fields as its TypeScript.
    limit.slots, limit.monthly = limit.max_entries, limit.monthly or false
    local wait, remaining, reset, new_data, new_time, new_count = decide(data, now, limit, cost, taken, time, count)
    if wait > 0 and not taken then
      new_data, new_time, new_count = data, time, count
    end
    new_time, new_count = new_time or 0, new_count or 0
    local refill = 0
    if reset > 0 and remaining < limit.burst then
      refill = decide(new_data or data, now, limit, math.max(0, remaining) + 1, nil, new_time, new_count)
    end
    local changed = new_data ~= data and new_data
    -- Adding 0 makes an invalid answer raise an error here, where only this operation fails.
    return wait + 0, remaining + 0, reset + 0, math.min(refill, reset), changed, new_time, new_count
  end
end
