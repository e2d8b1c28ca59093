-- Applies one check to one counter, without touching Redis. Twin of lib/stores/memory/counter.ts.
-- A counter is its generation, then a segment for each limit: id, expiry time, length, state.

local SEGMENT, BLOCK_ID, IN_FULL = '<I6I6I2c0', 0, 65536

-- The state of a limit that this counter has no segment for. The longest of the shorter windows
-- under the same algorithm holds usage that certainly falls in this window too.
local function inherited_state(others, limit)
  local best_id, best, from = limit.id - limit.window, false, 1
  while from <= #others do
    local id, _, state, next_from = unpack_at(SEGMENT, others, from)
    if id > best_id and id < limit.id then
      best_id, best = id, state
    end
    from = next_from
  end
  return best
end

-- Writes the check's figures to `reply` after index `n`. Returns the last index written, the
-- longest wait, and the counter as it would be stored, with its TTL. A dry run charges nothing.
local function apply(counter, rule, cost, slots, n, taken, dry)
  local now, reply = now, reply
  local generation, updated
  -- Segments of limits that the rule does not have are kept as they are.
  local others, ttl, blocked_ms = '', 0, 0
  if counter then
    local id, expires_at, state, from
    generation, id, expires_at, state, from = unpack_at('<I2I6I6I2c0', counter)
    while true do
      if expires_at > now then
        local limit = rule[id]
        if limit then
          limit.state = state
        elseif id == BLOCK_ID then
          blocked_ms = expires_at - now
        else
          others, ttl = others .. pack(SEGMENT, id, expires_at, #state, state), math.max(ttl, expires_at - now)
        end
      end
      if from > #counter then
        break
      end
      id, expires_at, state, from = unpack_at(SEGMENT, counter, from)
    end
    updated = sub(counter, 1, 2)
  else
    -- Tells this counter from the one that stood under its key before a reset.
    microseconds = microseconds + 1
    generation = microseconds % 65536
    updated = pack('<I2', generation)
  end

  if taken then
    if taken.generation ~= generation then
      -- The counter was reset since, so it holds nothing to give back.
      cost, slots = math.max(0, cost), math.max(0, slots)
    elseif cost < 0 and cost == -taken.cost then
      -- The refusal that began a block counted this charge, which now never happened.
      blocked_ms = 0
    end
  end

  local longest, in_full = 0, dry or taken
  n = n + 1
  reply[n] = generation
  if blocked_ms > 0 and rule.block > 0 then
    longest = blocked_ms
  end
  if in_full then
    reply[n], reply[n + 1], n = generation + IN_FULL, longest, n + 1
  end

  for position = 1, #rule do
    local limit = rule[position]
    local state = limit.state or others ~= '' and inherited_state(others, limit)
    limit.state = false
    local wait, remaining, reset, next_state = limit.decide(state, now, limit, limit.concurrent and slots or cost, taken)
    if wait > 0 then
      longest = wait > longest and wait or longest
    elseif dry then
      local _
      _, remaining, reset = limit.decide(state, now, limit, 0, nil)
    elseif reset > 0 then
      -- Most checks of a batch get the same header, and joining strings is quicker than packing.
      if reset ~= limit.reset or #next_state ~= limit.length then
        limit.reset, limit.length = reset, #next_state
        limit.header = pack('<I6I6I2', limit.id, now + reset, #next_state)
      end
      updated = updated .. limit.header .. next_state
      if reset > ttl then
        ttl = reset
      end
    end
    if in_full then
      reply[n + 1], n = wait, n + 1
    end
    -- Adding 0 makes a custom algorithm's bad answer fail here, and not the whole batch later.
    reply[n + 1], reply[n + 2], n = remaining + 0, reset + 0, n + 2
  end

  if blocked_ms > 0 then
    others, ttl = others .. pack(SEGMENT, BLOCK_ID, now + blocked_ms, 0, ''), math.max(ttl, blocked_ms)
  end
  return n, longest, ttl > 0 and (others == '' and updated or updated .. others), ttl
end
