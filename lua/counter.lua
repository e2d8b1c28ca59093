-- Applies one check to one counter, without touching Redis. Twin of lib/stores/memory/counter.ts.
--
-- A text can be long and seldom changes, so it is not copied out. A built-in algorithm gets the
-- counter and where its text lies, and gives a text back only if it has changed. See custom.lua.

-- Marks that are added to the generation in an answer.
local WITH_WAITS, WITH_BLOCK = 65536, 131072
-- `pack` copies a text byte by byte, so one of this size is quicker to join on.
local LONG_TEXT = 80

local apply

-- As `apply`, for a counter that holds a block, or other limits than the rule's.
local function apply_among_others(counter, rule, cost, slots, n, taken, dry)
  local own, kept = arrange(counter, rule)
  local others, blocked_ms = kept.segments, kept.blocked_ms
  if taken and cost < 0 and cost == -taken.cost then
    -- If the refusal that began the block counted this charge, it should never have happened.
    local age, counted = now + blocked_ms - rule.block - taken.at, true
    for _, limit in ipairs(rule) do
      counted = counted and age < limit.window
    end
    blocked_ms = counted and 0 or blocked_ms
  end
  local blocks = blocked_ms > 0 and rule.block > 0
  local last, updated, ttl = apply(own, rule, cost, slots, n, false, taken, dry)
  if not last or (blocks and not dry and not taken) then
    return
  elseif blocks then
    reply[n + 1], reply[last + 1], last = reply[n + 1] + WITH_BLOCK, blocked_ms, last + 1
  end
  if blocked_ms > 0 then
    others = others .. pack(SEGMENT, BLOCK_ID, now + blocked_ms, 0, 0, 0, '')
  end
  if others ~= '' then
    updated, ttl = (updated or sub(own, 1, 2)) .. others, math.max(ttl, kept.ttl, blocked_ms)
  end
  return last, updated, ttl
end

-- Writes the check's answer to `reply` after index `n`. Returns the last index written, then the
-- counter as it would be stored and its TTL. Returns nothing for a check that has to wait, unless
-- this is a dry run, which charges nothing. With `may_patch`, it can return no counter, but a TTL
-- if that has changed, and then a PATCH.
function apply(counter, rule, cost, slots, n, may_patch, taken, dry)
  counter = counter or rule.blank or blank(rule)
  local generation, id, expires_at, time, count, size, from = unpack_at(FIRST_HEADER, counter)
  local now, reply, last, position, limit, ttl, updated = now, reply, n + 1, 1, rule[1], 0, false
  reply[last] = generation

  while id == limit.id do
    local state, next_from = counter, from + size
    if expires_at <= now then
      state, time, count, size = false, 0, 0, 0
    end
    local wait, remaining, reset, text, new_time, new_count =
      limit.decide(state, now, limit, limit.concurrent and slots or cost, taken, time, count, from, size)
    if dry then
      if wait == 0 then
        remaining, reset = select(2, limit.decide(state, now, limit, 0, nil, time, count, from, size))
      end
      reply[n + 1], reply[last + 1], last = generation + WITH_WAITS, wait, last + 1
    elseif wait > 0 and not taken then
      return
    end
    reply[last + 1], reply[last + 2] = remaining, reset
    last, position = last + 2, position + 1
    limit = rule[position]
    if limit and next_from > #counter or not limit and next_from ~= #counter + 1 then
      break
    end

    if reset > 0 and not dry then
      local ends_at = now + reset
      if may_patch and state and not text and not limit and position == 2 then
        return last, false, (ends_at ~= expires_at or test_time >= 0) and reset, pack(PATCH, ends_at, new_time, new_count)
      end
      text = text or size == 0 and '' or sub(counter, from, next_from - 1)
      if updated then
        updated = updated .. pack(SEGMENT, id, ends_at, new_time, new_count, #text, text)
      elseif #text < LONG_TEXT then
        updated = pack(FIRST_SEGMENT, generation, id, ends_at, new_time, new_count, #text, text)
      else
        updated = pack(FIRST_HEADER, generation, id, ends_at, new_time, new_count, #text) .. text
      end
      if reset > ttl then
        ttl = reset
      end
    end
    if not limit then
      return last, updated, ttl
    end
    id, expires_at, time, count, size, from = unpack_at(HEADER, counter, next_from)
  end
  return apply_among_others(counter, rule, cost, slots, n, taken, dry)
end
