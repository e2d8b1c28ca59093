-- Never more than the quota in any span of the window.
-- Returns a `decide` function: see rules.lua. Twin of lib/algorithms/sliding-log.ts.
--
-- The state's time and count are the newest entry. If there are older entries, the data is their sum,
-- then their times and counts, oldest first. Most checks read only the start of the data.

local SUM_DATA_AND_ENTRY = '<I6c0I6I6'

-- The time of the entry whose expiry frees `needed` units. The entries from `start` on must hold that many.
local function freeing_time(entries, start, needed)
  local at, count
  repeat
    at, count, start = unpack_at(ENTRY, entries, start)
    needed = needed - count
  until needed <= 0
  return at
end

-- Makes a refund, or adds hits that are older than the last entry. Returns the entries and the change
-- of their sum. Its helpers are nested, so that they are built only when it runs.
local function amended(entries, hit_at, cost, slice)
  local function replaced(start, with)
    return sub(entries, 1, start - 1) .. with .. sub(entries, start + ENTRY_SIZE)
  end

  local function refund(start, at, count)
    local given = math.min(-cost, count)
    return replaced(start, given < count and pack(ENTRY, at, count - given) or ''), -given
  end

  local function insert(start, at, count)
    local slice_start = hit_at - hit_at % slice
    if at < slice_start + slice then
      return replaced(start, pack(ENTRY, at, count + cost)), cost
    elseif start > 1 then
      local earlier_at, earlier = unpack_at(ENTRY, entries, start - ENTRY_SIZE)
      if earlier_at >= slice_start then
        return replaced(start - ENTRY_SIZE, pack(ENTRY, hit_at, earlier + cost)), cost
      end
    end
    return replaced(start, pack(ENTRY, hit_at, cost) .. pack(ENTRY, at, count)), cost
  end

  for start = 1, #entries, ENTRY_SIZE do
    local at, count = unpack_at(ENTRY, entries, start)
    if at >= hit_at then
      return (cost < 0 and refund or insert)(start, at, count)
    end
  end
  return entries, 0
end

-- Packs the older entries. It merges the two oldest if there are too many, after a debt or a new quota.
local function data_of(older, sum, max_entries)
  if #older <= max_entries * ENTRY_SIZE then
    return sum > 0 and pack(SUM, sum) .. older or ''
  end
  local _, oldest, next_start = unpack_at(ENTRY, older)
  local at, count, rest = unpack_at(ENTRY, older, next_start)
  return pack(SUM_AND_ENTRY, sum, at, count + oldest) .. sub(older, rest)
end

return function(counter, now, limit, cost, taken, newest_at, newest, from, size)
  -- Hits up to `cutoff` have left the window. The older entries that are still in it lie from `live` to `stop`.
  local quota, cutoff, live, stop = limit.quota, now - limit.window, from + SUM_SIZE, from + size - 1
  local sum, oldest_at, data = 0, nil, nil
  if size > 0 then
    local count
    sum, oldest_at, count = unpack_at(SUM_AND_ENTRY, counter, from)
    while oldest_at <= cutoff do
      sum, live = sum - count, live + ENTRY_SIZE
      if sum <= 0 then
        sum, oldest_at, live = 0, nil, stop + 1
        break
      end
      assert(live < stop, 'unreadable state')
      oldest_at, count = unpack_at(ENTRY, counter, live)
    end
  end
  if newest_at <= cutoff then
    assert(sum == 0, 'unreadable state')
    newest = 0
  end

  local used, wait = sum + newest, 0
  if used + cost > quota and not taken then
    local needed = used + cost - quota
    wait = cost > quota and NEVER or (needed > sum and newest_at or freeing_time(counter, live, needed)) - cutoff
    assert(wait > 0, 'unreadable state')
  elseif cost < 0 or taken and newest > 0 and now < newest_at then
    -- A refund, or a write-back that is older than the newest entry.
    local entries = used > 0 and sub(counter, live, stop) .. pack(ENTRY, newest_at, newest) or ''
    local change = 0
    if cost < 0 and taken.at > cutoff then
      entries, change = amended(entries, taken.at, cost)
    elseif cost > 0 and now > newest_at - limit.window and used + cost <= MAX_COUNT then
      entries, change = amended(entries, now, cost, limit.slice)
    end
    used = used + change
    newest = 0
    if used > 0 then
      newest_at, newest = unpack_at(ENTRY, entries, #entries - ENTRY_SIZE + 1)
    end
    data, oldest_at = data_of(sub(entries, 1, -ENTRY_SIZE - 1), used - newest, limit.max_entries), nil
  elseif cost > 0 and used + cost <= MAX_COUNT then
    -- After the clock has stepped back, a hit joins the newest entry, which keeps them in order.
    if newest == 0 then
      newest_at = now
    elseif now > newest_at then
      if now - now % limit.slice > newest_at then
        if sum == 0 then
          data, oldest_at = pack(SUM_AND_ENTRY, used, newest_at, newest), newest_at
        elseif stop - live + 1 < limit.max_entries * ENTRY_SIZE then
          local older = sub(counter, live, stop)
          data = #older < LONG_DATA and pack(SUM_DATA_AND_ENTRY, used, older, newest_at, newest)
            or pack(SUM, used) .. older .. pack(ENTRY, newest_at, newest)
        else
          data = data_of(sub(counter, live, stop) .. pack(ENTRY, newest_at, newest), used, limit.max_entries)
          oldest_at = nil
        end
        newest = 0
      end
      newest_at = now
    end
    newest, used = newest + cost, used + cost
  end
  if not data and size > 0 and live > from + SUM_SIZE then
    data = sum > 0 and pack(SUM, sum) .. sub(counter, live, stop) or ''
  end

  if used == 0 then
    return wait, quota, 0, 0, data, newest_at, 0
  end
  local needed, refill_at = used < quota and 1 or used - quota + 1, oldest_at
  if needed > used - newest then
    refill_at = newest_at
  elseif needed > 1 or not oldest_at then
    refill_at = freeing_time(data or counter, data and 1 + SUM_SIZE or live, needed)
  end
  return wait, quota - used, newest_at - cutoff, quota > 0 and refill_at - cutoff or 0, data, newest_at, newest
end
