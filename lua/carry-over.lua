-- Starts a limit from the usage that other limits have recorded in its counter, so that a change of
-- window or algorithm gives no second quota. Twin of lib/stores/memory/carry-over.ts.

local MAX_ENTRIES_READ = 32

local function code_of(id)
  return math.floor(id / WINDOWS)
end

local function counts_cost(id)
  return code_of(id) >= SLIDING_LOG and code_of(id) < CONCURRENCY
end

-- Counts a log's hits after `cutoff`. To bound the work, it counts the whole log if they are in many entries.
local function logged_since(log, cutoff)
  local sum, oldest_at = unpack_at(SUM_AND_ENTRY, log.data)
  if oldest_at > cutoff then
    return log.count + sum
  end
  local used, start = log.count, #log.data - ENTRY_SIZE + 1
  for _ = 1, MAX_ENTRIES_READ do
    local at, count = unpack_at(ENTRY, log.data, start)
    if at <= cutoff then
      return used
    end
    used, start = used + count, start - ENTRY_SIZE
  end
  return log.count + sum
end

-- An upper bound on the part of a segment's usage, at its last change, that falls in the limit's window.
local function usage_under(limit, segment)
  local code, window, used = code_of(segment.id), segment.id % WINDOWS, segment.count
  if code == SLIDING_LOG and segment.data ~= '' then
    used = logged_since(segment, segment.time - limit.window)
  elseif code == SLIDING_WINDOW then
    local carried, part = mul_div(unpack_at('<I6', segment.data), window - segment.time % window, window)
    used = used + carried + (part > 0 and 1 or 0)
  end
  return window > limit.window and math.min(used, limit.burst) or used
end

-- Returns a limit's own segment, raised to the highest usage of the former limits that were charged after it,
-- and after any `short_reset` that has cleared it.
local function with_usage_carried(limit, own, former, now, short_reset)
  if limit.concurrent or own.expires_at > 0 and not counts_cost(limit.id) then
    return own
  end
  local used, at = 0, nil
  local since = math.max(own.time, now - limit.window, short_reset and limit.window < DAY and short_reset.time or 0)
  for _, other in ipairs(former) do
    if counts_cost(other.id) and other.time > since then
      local usage = usage_under(limit, other)
      if usage > used then
        used, at = usage, math.min(other.time, now)
      end
    end
  end
  if used == 0 then
    return own
  end

  local function take(cost)
    local state = own.expires_at > 0 and own.data
    local taken = { at = at, cost = 0 }
    return limit.decide(state, at, limit, cost, taken, own.time, own.count, 1, #own.data, own.expires_at)
  end
  local _, remaining = take(0)
  local missing = used - (limit.burst - remaining)
  if missing <= 0 then
    return own
  end
  local _, _, reset, _, data, time, count = take(missing)
  return { id = own.id, expires_at = at + reset, time = time, count = count, data = data or own.data }
end
