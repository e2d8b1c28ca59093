-- Windows aligned to the epoch, to the months of the UTC calendar, or to a limit's billing periods.
-- Returns a `decide` function: see rules.lua. Twin of lib/algorithms/fixed-window.ts.
--
-- The state is the time of the last change and the count of its window. It has data if a provisional
-- limit began the period. The caller's real limit may then move the period's end.

local GUESSED = 1

-- Months count from March of the year 0, which puts each leap day at the end of its year.
local function month_start(month)
  local year = math.floor(month / 12)
  local leap_days = math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400)
  return (year * 365 + leap_days + math.floor((153 * (month % 12) + 2) / 5) - 719468) * DAY
end

local function month_bounds(at)
  -- A guess from the mean length of a month is at most one off.
  local month = 23638 + math.floor(at / 2629746000) - 1
  while month_start(month + 1) <= at do
    month = month + 1
  end
  return month_start(month), month_start(month + 1)
end

-- The start and the end of the window that contains `at`. `boundaries` are those of three periods around now.
local function bounds(at, limit)
  local boundaries, window = limit.boundaries, limit.window
  if boundaries then
    local start = 0
    for index = 1, #boundaries do
      if at < boundaries[index] then
        return start, boundaries[index]
      end
      start = boundaries[index]
    end
    return start, at + window
  elseif limit.monthly then
    return month_bounds(at)
  end
  return at - at % window, at - at % window + window
end

-- Estimates the start of the period that ends at `ends_at`, without the caller's billing dates.
local function start_before(ends_at, limit)
  if not limit.monthly then
    return ends_at - limit.window
  end
  local first = month_bounds(ends_at)
  return math.min(ends_at - first + month_bounds(first - 1), first - DAY)
end

return function(_, now, limit, cost, taken, saved_at, used, _, size, ends_at)
  local quota = limit.quota
  local at = now > saved_at and now or saved_at
  local start = at - at % limit.window
  local finish = start + limit.window
  if limit.monthly or limit.boundaries then
    start, finish = bounds(at, limit)
  end
  local provisional, data = limit.provisional and limit.window >= DAY, nil
  -- A provisional limit that only counts must not start a billing period. Nor may it advance the saved time, or
  -- carry-over would treat an old plan's count as recent.
  local count_only = provisional and quota >= MAX_COUNT
  if provisional and ends_at == 0 then
    data, cost = pack('<I6', GUESSED), count_only and 0 or cost
  elseif size > 0 and not provisional then
    data = ''
  end
  -- After a change of anchor or zone, the current period keeps its usage and its end.
  local moved = ends_at ~= finish and ends_at > at and limit.window >= DAY and size == 0
  if moved and provisional then
    start, finish = math.min(saved_at, start_before(ends_at, limit)), ends_at
  elseif moved then
    start, finish = math.min(start, ends_at - limit.window), ends_at
  elseif saved_at < start then
    used = 0
  end

  -- Extend the period over a short gap before the next one, or that gap would get a whole quota.
  if moved and cost > 0 and not provisional then
    local _, boundary = bounds(finish - 1, limit)
    finish = boundary - finish < limit.window / 2 and boundary or finish
  end

  local wait = 0
  if taken then
    if (cost < 0 and taken.at or now) >= start then
      used = corrected(used, cost)
    end
  elseif used + cost > quota then
    wait = cost > quota and NEVER or finish - now
  else
    used = used + cost
  end

  local reset = used > 0 and finish - now or 0
  return wait, quota - used, reset, quota > 0 and reset or 0, data, count_only and saved_at or at, used
end
