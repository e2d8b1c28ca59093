-- Windows aligned to the epoch, or to the months of the UTC calendar.
-- State: the start of the window and its count.

local DAY = 86400000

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

return function(_, now, limit, cost, taken, saved_start, used)
  local quota = limit.quota
  local at = now > saved_start and now or saved_start
  local start = at - at % limit.window
  local finish = start + limit.window
  if limit.monthly then
    start, finish = month_bounds(at)
  end
  if saved_start < start then
    used = 0
  end

  local wait = 0
  if cost < 0 then
    if taken.at >= start then
      used = math.max(0, used + cost)
    end
  elseif not taken and used + cost > quota then
    wait = cost > quota and NEVER or finish - now
  elseif used + cost <= MAX_COUNT then
    used = used + cost
  end

  return wait, used < quota and quota - used or 0, used > 0 and finish - now or 0, nil, start, used
end
