-- What can be done to one counter, without touching Redis. Each function adds its answer to the
-- reply, and one that changes the counter gives its TTL and its new value.
-- Twin of lib/stores/memory/draft.ts.

local function answer(figure)
  replied = replied + 1
  reply[replied] = figure
end

-- Adds a figure that most answers lack to the one that starts at `answer_at`.
local function answer_with(mark, figure, answer_at)
  reply[answer_at] = reply[answer_at] + mark
  answer(figure)
end

local function is_blocked(rule, rest)
  return (rule.block > 0 or rest.paused) and rest.blocked_ms > 0
end

-- Gives nothing if the order has to wait.
local function charge(counter, rule, order)
  local plain, rest = take_apart(counter, rule)
  if is_blocked(rule, rest) then
    return
  end
  local answer_at = replied + 1
  local ttl, updated = apply(plain, rule, order.cost, order.slots, nil, rest.now, true)
  if ttl and rest.now ~= now then
    answer_with(WITH_TIME, rest.now, answer_at)
  end
  if ttl then
    return put_together(plain, rest, ttl, updated)
  end
end

-- Answers with the figures as they stand, and how long the order has to wait. Gives the longest
-- wait, and the counter's rest.
local function inspect(counter, rule, order)
  local plain, rest = take_apart(counter, rule)
  answer(unpack_at(GENERATION, plain) + WITH_WAITS)
  local answer_at, segment_at, longest = replied, FIRST_SEGMENT_AT, 0
  for _, limit in ipairs(rule) do
    local _, expires_at, time, count, size, from = unpack_at(HEADER, plain, segment_at)
    local state, amount = plain, limit.concurrent and order.slots or order.cost
    segment_at = from + size
    if expires_at <= rest.now then
      state, time, count, size, expires_at = false, 0, 0, 0, 0
    end
    local wait, remaining, reset, refill =
      limit.decide(state, rest.now, limit, amount, nil, time, count, from, size, expires_at)
    if wait == 0 and amount > 0 then
      remaining, reset, refill =
        select(2, limit.decide(state, rest.now, limit, 0, nil, time, count, from, size, expires_at))
    end
    answer(wait)
    answer(remaining)
    answer(reset)
    answer(refill)
    longest = math.max(longest, wait)
  end
  if is_blocked(rule, rest) then
    answer_with(WITH_BLOCK, rest.blocked_ms, answer_at)
  end
  return longest, rest
end

-- Answers as `inspect` does. A refusal changes a counter only to start a block, or to keep a new lead.
local function refuse(counter, rule, order)
  local answer_at = replied + 1
  local wait, rest = inspect(counter, rule, order)
  local blocks = counter and rule.block > 0 and rest.blocked_ms == 0 and wait > 0 and wait < NEVER
  if not blocks and not rest.stepped then
    return
  end
  local generation, whole = take_apart(counter, {})
  if blocks then
    whole.blocked_ms = rule.block
    answer_with(WITH_BLOCK, rule.block, answer_at)
  end
  return put_together(generation, whole, 0, false)
end

-- If the refusal that began a block counted a charge that is now undone, it should never have happened.
local function undoes_block(rule, order, rest)
  local age = rest.now + rest.blocked_ms - rule.block - order.taken.at
  for _, limit in ipairs(rule) do
    if age >= limit.window then
      return false
    end
  end
  return order.cost < 0 and order.cost == -order.taken.cost
end

-- Corrects the earlier charge that the order names, or writes back one that was made without Redis.
local function correct(counter, rule, order)
  local plain, rest = take_apart(counter, rule)
  if not counter or unpack_at(GENERATION, counter) ~= order.taken.generation then
    -- The counter was reset since, so it holds nothing to give back.
    order.cost, order.slots = math.max(0, order.cost), math.max(0, order.slots)
  elseif rest.blocked_ms > 0 and not rest.paused and undoes_block(rule, order, rest) then
    rest.blocked_ms = 0
  end
  rest.blocked_ms = math.max(rest.blocked_ms, order.blocked_until - now)
  rest.paused = rest.paused or order.pauses and order.blocked_until > now

  local answer_at, age = replied + 1, math.max(0, now - order.made_at)
  local ttl, updated = apply(plain, rule, order.cost, order.slots, order.taken, rest.now - age, true)
  ttl, updated = put_together(plain, rest, ttl - age, updated)
  if age > 0 then
    replied = answer_at - 1
    inspect(updated or plain, rule, { cost = 0, slots = 1 })
  elseif is_blocked(rule, rest) then
    answer_with(WITH_BLOCK, rest.blocked_ms, answer_at)
  end
  if rest.now - age ~= now then
    answer_with(WITH_TIME, rest.now - age, answer_at)
  end
  return ttl, updated
end
