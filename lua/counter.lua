-- Applies one order to one counter, without touching Redis. Twin of lib/stores/memory/counter.ts.
-- A counter is its generation, then a segment for each limit: id, expiry time, length, state.
-- Expects `now`, `reply` and `new_generation` from the driver.

local FIRST_SEGMENT, SEGMENT, BLOCK_ID = '<I2I6I6I2c0', '<I6I6I2c0', 0

-- The state of a limit that this counter has no segment for. The longest of the shorter windows
-- under the same algorithm holds usage that certainly falls in this window too.
local function inherited_state(others, limit)
  local best_id, best, from = limit.id - limit.window, nil, 1
  while from <= #others do
    local id, _, state, next_from = unpack_at(SEGMENT, others, from)
    if id > best_id and id < limit.id then
      best_id, best = id, state
    end
    from = next_from
  end
  return best
end

local states = { false }

-- Fills `states` for the rule's limits. Segments of other limits are kept as they are.
local function open(counter, rule)
  local positions, size = rule.positions, #counter
  local others, ttl, blocked_ms = '', 0, 0
  local generation, id, expires_at, state, from = unpack_at(FIRST_SEGMENT, counter)
  while true do
    if expires_at > now then
      local position = positions[id]
      if position then
        states[position] = state
      elseif id == BLOCK_ID then
        blocked_ms = expires_at - now
      else
        others = others .. pack(SEGMENT, id, expires_at, #state, state)
        ttl = math.max(ttl, expires_at - now)
      end
    end
    if from > size then
      return generation, others, ttl, blocked_ms
    end
    id, expires_at, state, from = unpack_at(SEGMENT, counter, from)
  end
end

-- Writes the order's figures to `reply` after index `n`. Returns the last index written, the
-- longest wait, and the counter as it would be stored, with its TTL. A dry run charges nothing.
local function apply(counter, order, n, dry)
  local rule, taken, cost, slots = order.rule, order.taken, order.cost, order.slots
  local generation, others, ttl, blocked_ms
  if counter then
    generation, others, ttl, blocked_ms = open(counter, rule)
  else
    generation, others, ttl, blocked_ms = new_generation(), '', 0, 0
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

  local head, longest, updated = n, 0, nil
  n = n + 2
  for position = 1, #rule do
    local limit = rule[position]
    local state = states[position] or others ~= '' and inherited_state(others, limit)
    states[position] = false
    local wait, remaining, reset, next_state = limit.decide(state, now, limit, limit.concurrent and slots or cost, taken)
    if wait > 0 then
      longest = wait > longest and wait or longest
    elseif dry then
      local _
      _, remaining, reset = limit.decide(state, now, limit, 0, nil)
    elseif reset > 0 then
      updated = updated and updated .. pack(SEGMENT, limit.id, now + reset, #next_state, next_state)
        or pack(FIRST_SEGMENT, generation, limit.id, now + reset, #next_state, next_state)
      ttl = reset > ttl and reset or ttl
    end
    reply[n + 1], reply[n + 2], reply[n + 3] = wait + 0, remaining + 0, reset + 0
    n = n + 3
  end

  if blocked_ms > 0 then
    others, ttl = others .. pack(SEGMENT, BLOCK_ID, now + blocked_ms, 0, ''), math.max(ttl, blocked_ms)
    if rule.block > 0 then
      longest = math.max(longest, blocked_ms)
    else
      blocked_ms = 0
    end
  end
  if others ~= '' then
    updated = (updated or pack('<I2', generation)) .. others
  end
  reply[head + 1], reply[head + 2] = generation, blocked_ms
  return n, longest, updated or false, ttl
end

-- The counter with a block that starts now, and its TTL.
local function start_block(counter, block_ms)
  local generation, others, ttl = open(counter, { positions = {} })
  return pack(FIRST_SEGMENT, generation, BLOCK_ID, now + block_ms, 0, '') .. others, math.max(ttl, block_ms)
end
