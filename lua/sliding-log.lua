-- Never more than the quota in any span of the window.
-- State: the time and count of the newest entry. If there are older ones, the text is their sum,
-- then their times and counts, oldest first. A usual check reads only its start.

local ENTRY, SUM_SIZE, ENTRY_SIZE = '<I6I6', 6, 12

local function text_of(sum, entries)
  return sum > 0 and pack('<I6', sum) .. entries or ''
end

return function(older, now, limit, cost, taken, newest_at, newest)
  local quota, window, sum = limit.quota, limit.window, 0
  if older and older ~= '' then
    local at, count, from
    sum, at, count, from = unpack_at('<I6I6I6', older)
    if at + window <= now then
      repeat
        sum = sum - count
        if sum > 0 then
          at, count, from = unpack_at(ENTRY, older, from)
        end
      until sum <= 0 or at + window > now
      sum = sum > 0 and sum or 0
      older = text_of(sum, sub(older, from - ENTRY_SIZE))
    end
  else
    older = ''
  end
  if newest_at + window <= now then
    assert(sum == 0, 'unreadable state')
    newest = 0
  end

  local used, wait = sum + newest, 0
  if cost < 0 then
    if used > 0 and taken.at + window > now then
      -- Takes from the entry that holds a hit made at that time.
      local entries = sub(older, SUM_SIZE + 1) .. pack(ENTRY, newest_at, newest)
      for from = 1, #entries, ENTRY_SIZE do
        local at, count = unpack_at(ENTRY, entries, from)
        if at >= taken.at then
          local given = math.min(-cost, count)
          local entry = given < count and pack(ENTRY, at, count - given) or ''
          entries, used = sub(entries, 1, from - 1) .. entry .. sub(entries, from + ENTRY_SIZE), used - given
          break
        end
      end
      newest = 0
      if used > 0 then
        newest_at, newest = unpack_at(ENTRY, entries, #entries - ENTRY_SIZE + 1)
      end
      older = text_of(used - newest, sub(entries, 1, -ENTRY_SIZE - 1))
    end
  elseif used + cost > quota and not taken then
    -- Finds the entry whose expiry frees enough.
    local at, needed, from, count = newest_at, used + cost - quota, SUM_SIZE + 1, nil
    while needed > 0 and needed <= sum do
      at, count, from = unpack_at(ENTRY, older, from)
      needed = needed - count
    end
    wait = cost > quota and NEVER or at + window - now
  elseif cost > 0 and used + cost <= MAX_COUNT then
    -- A clock that steps back must not reorder the entries.
    local at = (now > newest_at or newest == 0) and now or newest_at
    if at - at % limit.slice > newest_at and newest > 0 then
      local entries = sub(older, SUM_SIZE + 1) .. pack(ENTRY, newest_at, newest)
      if #entries > limit.slots * ENTRY_SIZE then
        -- Only a debt or a changed quota overfills the log. The oldest hits join the next ones.
        local _, count, next_at, next_count, from = unpack_at('<I6I6I6I6', entries)
        entries = pack(ENTRY, next_at, count + next_count) .. sub(entries, from)
      end
      older, newest = text_of(used, entries), 0
    end
    newest_at, newest, used = at, newest + cost, used + cost
  end

  return wait, used < quota and quota - used or 0, used > 0 and newest_at + window - now or 0, older, newest_at, newest
end
