-- Applies one check to one counter, without touching Redis. Twin of lib/stores/memory/counter.ts.
-- A counter is its generation, then a segment for each limit: id, expiry time, and the algorithm's
-- state, which is a time, a count and a text led by its length. One call reads or writes them all.

local FIRST_SEGMENT, SEGMENT = '<I2I6I6I6I6I2c0', '<I6I6I6I6I2c0'
local BLOCK_ID, IN_FULL = 0, 65536

-- For a counter that holds other segments than the rule's. Gives a counter of the rule's alone, and
-- what is to be kept beside them: the live segments of other limits, their TTL, and any block.
local function arrange(counter, rule)
  local segments, expiries, from = {}, {}, 3
  repeat
    local id, expires_at, _, _, _, next_from = unpack_at(SEGMENT, counter, from)
    if expires_at > now then
      segments[id], expiries[id] = sub(counter, from, next_from - 1), expires_at
    end
    from = next_from
  until from > #counter

  local own, kept = {}, { segments = '', ttl = 0, blocked_ms = (expiries[BLOCK_ID] or now) - now }
  segments[BLOCK_ID] = nil
  for position, limit in ipairs(rule) do
    own[position], segments[limit.id] = segments[limit.id] or false, nil
  end
  for position, limit in ipairs(rule) do
    -- The longest of the shorter windows under an algorithm holds usage that falls in this one too.
    local best_id = limit.id - limit.window
    for id in pairs(segments) do
      best_id = id > best_id and id < limit.id and id or best_id
    end
    local state = sub(segments[best_id] or pack(SEGMENT, 0, 0, 0, 0, 0, ''), 7)
    own[position] = own[position] or pack('<I6', limit.id) .. state
  end
  for id, segment in pairs(segments) do
    kept.segments, kept.ttl = kept.segments .. segment, math.max(kept.ttl, expiries[id] - now)
  end
  return sub(counter, 1, 2) .. table.concat(own), kept
end

-- Writes the check's figures to `reply` after index `n`. Returns the last index written, the
-- longest wait, and the counter as it would be stored, with its TTL. A dry run charges nothing.
local function apply(counter, rule, cost, slots, n, taken, dry, kept)
  local now, reply, last, in_full = now, reply, n + 1, dry or taken
  local generation, id, expires_at, time, count, text, from, updated
  if counter then
    generation, id, expires_at, time, count, text, from = unpack_at(FIRST_SEGMENT, counter)
  else
    -- Tells this counter from the one that stood under its key before a reset.
    microseconds = microseconds + 1
    generation, expires_at = microseconds % 65536, 0
  end
  if in_full then
    last = last + 1
    if taken and taken.generation ~= generation then
      -- The counter was reset since, so it holds nothing to give back.
      cost, slots = math.max(0, cost), math.max(0, slots)
    end
  end

  local longest, ttl, size = 0, 0, #rule
  for position = 1, size do
    local limit = rule[position]
    if counter and (id ~= limit.id or (from > #counter) ~= (position == size)) then
      counter, kept = arrange(counter, rule)
      return apply(counter, rule, cost, slots, n, taken, dry, kept)
    elseif expires_at <= now then
      time, count, text = 0, 0, false
    end

    local wait, remaining, reset, next_text, next_time, next_count =
      limit.decide(text, now, limit, limit.concurrent and slots or cost, taken, time, count)
    if wait > 0 then
      longest = wait > longest and wait or longest
    elseif dry then
      local _
      _, remaining, reset = limit.decide(text, now, limit, 0, nil, time, count)
    elseif reset > 0 then
      updated = updated and updated .. pack(SEGMENT, limit.id, now + reset, next_time or 0, next_count or 0, #next_text, next_text)
        or pack(FIRST_SEGMENT, generation, limit.id, now + reset, next_time or 0, next_count or 0, #next_text, next_text)
      if reset > ttl then
        ttl = reset
      end
    end
    if in_full then
      reply[last + 1], last = wait, last + 1
    end
    -- Adding 0 makes a custom algorithm's bad answer fail here, and not the whole batch later.
    reply[last + 1], reply[last + 2], last = remaining + 0, reset + 0, last + 2
    if position < size and counter then
      id, expires_at, time, count, text, from = unpack_at(SEGMENT, counter, from)
    end
  end

  reply[n + 1] = generation
  if in_full then
    reply[n + 1], reply[n + 2] = generation + IN_FULL, 0
  end
  if kept then
    local blocked_ms, others = kept.blocked_ms, kept.segments
    if taken and cost < 0 and cost == -taken.cost then
      -- If the refusal that began the block counted this charge, it should never have happened.
      local age, counted = now + blocked_ms - rule.block - taken.at, true
      for _, limit in ipairs(rule) do
        counted = counted and age < limit.window
      end
      blocked_ms = counted and 0 or blocked_ms
    end
    if blocked_ms > 0 then
      others = others .. pack(SEGMENT, BLOCK_ID, now + blocked_ms, 0, 0, 0, '')
      if rule.block > 0 then
        longest, reply[n + 2] = math.max(longest, blocked_ms), blocked_ms
      end
    end
    if others ~= '' then
      updated, ttl = (updated or pack('<I2', generation)) .. others, math.max(ttl, kept.ttl, blocked_ms)
    end
  end
  return last, longest, updated or false, ttl
end
