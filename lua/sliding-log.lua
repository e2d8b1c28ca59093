-- Never more than the quota in any span of the window.
-- State: the time and count of the newest entry. If there are older ones, their sum follows, then
-- their times and counts, oldest first. A usual check reads only the two ends.

local ENTRY, ENTRY_SIZE = '<I6I6', 12

-- Takes up to `amount` from the entry that holds a hit made at `taken_at`.
local function refund(entries, taken_at, amount)
  for from = 1, #entries, ENTRY_SIZE do
    local at, count = unpack_at(ENTRY, entries, from)
    if at >= taken_at then
      local given = math.min(amount, count)
      local entry = given < count and pack(ENTRY, at, count - given) or ''
      return sub(entries, 1, from - 1) .. entry .. sub(entries, from + ENTRY_SIZE), given
    end
  end
  return entries, 0
end

-- The time of the entry whose expiry frees `needed`.
local function freeing_time(older, newest_at, needed)
  for from = 1, #older, ENTRY_SIZE do
    local at, count = unpack_at(ENTRY, older, from)
    needed = needed - count
    if needed <= 0 then
      return at
    end
  end
  return newest_at
end

return function(state, now, limit, cost, taken)
  local quota, window = limit.quota, limit.window
  local newest_at, newest, sum, older = 0, 0, 0, ''
  if state then
    if #state == ENTRY_SIZE then
      newest_at, newest = unpack_at(ENTRY, state)
    else
      local at, count, from
      newest_at, newest, sum, at, count, from = unpack_at('<I6I6I6I6I6', state)
      while at + window <= now and sum > count do
        sum = sum - count
        at, count, from = unpack_at(ENTRY, state, from)
      end
      if at + window > now then
        older = sub(state, from - ENTRY_SIZE)
      else
        sum = 0
      end
    end
    if newest_at + window <= now then
      newest = 0
    end
  end

  local used, wait = sum + newest, 0
  if cost < 0 then
    if used > 0 and taken.at + window > now then
      local entries, given = refund(older .. pack(ENTRY, newest_at, newest), taken.at, -cost)
      used, newest, older = used - given, 0, sub(entries, 1, -ENTRY_SIZE - 1)
      if used > 0 then
        newest_at, newest = unpack_at(ENTRY, entries, #older + 1)
      end
    end
  elseif not taken and used + cost > quota then
    wait = cost > quota and NEVER or freeing_time(older, newest_at, used + cost - quota) + window - now
  elseif cost > 0 and used + cost <= MAX_COUNT then
    -- A clock that steps back must not reorder the entries.
    local at = (newest == 0 or now > newest_at) and now or newest_at
    local slice = limit.slice
    if newest > 0 and at - at % slice > newest_at then
      older, newest = older .. pack(ENTRY, newest_at, newest), 0
      if #older > limit.slots * ENTRY_SIZE then
        -- Only a debt or a changed quota overfills the log. The oldest hits join the next ones.
        local _, count, next_at, next_count, from = unpack_at('<I6I6I6I6', older)
        older = pack(ENTRY, next_at, count + next_count) .. sub(older, from)
      end
    end
    newest_at, newest, used = at, newest + cost, used + cost
  end

  if wait == 0 then
    state = used == newest and pack(ENTRY, newest_at, newest)
      or pack('<I6I6I6c0', newest_at, newest, used - newest, older)
  end
  return wait, used < quota and quota - used or 0, used > 0 and newest_at + window - now or 0, state
end
