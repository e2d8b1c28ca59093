-- Never more than the quota in any span of the window.
-- State: the time and count of the newest entry. If there are older ones, the text is their sum,
-- then their times and counts, oldest first. A usual check reads only its start.

local ENTRY, ENTRY_SIZE, FIRST_ENTRY = '<I6I6', 12, 7

return function(text, now, limit, cost, taken, newest_at, newest)
  -- A hit counts while it is later than `edge`. In the text, such entries start at `live`.
  local quota, edge, sum, live = limit.quota, now - limit.window, 0, FIRST_ENTRY
  if not text then
    text = ''
  elseif text ~= '' then
    local total, at, count = unpack_at('<I6I6I6', text)
    while at <= edge do
      total, live = total - count, live + ENTRY_SIZE
      if total <= 0 then
        total, live, text = 0, FIRST_ENTRY, ''
        break
      end
      at, count = unpack_at(ENTRY, text, live)
    end
    sum = total
  end
  if newest_at <= edge then
    assert(sum == 0, 'unreadable state')
    newest = 0
  end

  local used, wait = sum + newest, 0
  if cost < 0 then
    if used > 0 and taken.at > edge then
      -- Takes from the entry that holds a hit made at that time.
      local entries = sub(text, live) .. pack(ENTRY, newest_at, newest)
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
      text, live = used > newest and pack('<I6', used - newest) .. sub(entries, 1, -ENTRY_SIZE - 1) or '', FIRST_ENTRY
    end
  elseif used + cost > quota and not taken then
    -- Finds the entry whose expiry frees enough.
    local at, needed, from, count = newest_at, used + cost - quota, live, nil
    while needed > 0 and needed <= sum do
      at, count, from = unpack_at(ENTRY, text, from)
      needed = needed - count
    end
    wait = cost > quota and NEVER or at - edge
  elseif cost > 0 and used + cost <= MAX_COUNT then
    if newest == 0 then
      newest_at = now
    elseif now > newest_at then
      -- Otherwise the clock has stepped back, which must not reorder the entries.
      if now - now % limit.slice > newest_at then
        local older = sub(text, live)
        if #older < limit.slots * ENTRY_SIZE then
          text = pack('<I6', used) .. older .. pack(ENTRY, newest_at, newest)
        else
          -- Only a debt or a changed quota overfills the log. The oldest hits join the next ones.
          older = older .. pack(ENTRY, newest_at, newest)
          local _, count, next_at, next_count, from = unpack_at('<I6I6I6I6', older)
          text = pack('<I6I6I6', used, next_at, count + next_count) .. sub(older, from)
        end
        newest, live = 0, FIRST_ENTRY
      end
      newest_at = now
    end
    newest, used = newest + cost, used + cost
  end
  if live > FIRST_ENTRY then
    text = pack('<I6', sum) .. sub(text, live)
  end

  return wait, used < quota and quota - used or 0, used > 0 and newest_at - edge or 0, text, newest_at, newest
end
