-- The operations on one counter: charge, inspect, refuse and correct. Twin of lib/stores/memory/draft.ts.
--
-- Each takes a counter without its account, a rule and an operand, and adds its answer to the reply.
-- An operation that changes the counter returns the TTL and the new counter. None calls Redis.

local function answer(figure)
  replied = replied + 1
  reply[replied] = figure
end

-- Adds an optional figure to the answer that starts at `answer_at`, and sets its flag.
local function answer_with(flag, figure, answer_at)
  reply[answer_at] = reply[answer_at] + flag
  answer(figure)
end

-- A block is ignored if the rule has lost its `block` option since. A pause always applies.
local function is_blocked(rule, extras)
  return (rule.block > 0 or extras.paused) and extras.blocked_ms > 0
end

-- Returns nothing if the check is refused.
local function charge(counter, rule, operand)
  local plain, extras = take_apart(counter, rule)
  if is_blocked(rule, extras) then
    return
  end
  local answer_at = replied + 1
  local ttl, updated = apply(plain, rule, operand.cost, operand.slots, nil, extras.now)
  if ttl and extras.now ~= now then
    answer_with(WITH_TIME, extras.now, answer_at)
  end
  if ttl then
    return put_together(plain, extras, ttl, updated)
  end
end

-- Answers with the current figures and each limit's wait. Returns the longest wait and the extras.
-- A refusal may show that a billing period has been stretched. Its new end goes into `extras.stretched`.
local function inspect(counter, rule, operand)
  local plain, extras = take_apart(counter, rule)
  answer(unpack_at(GENERATION, plain) + WITH_WAITS)
  local answer_at, segment_at, longest = replied, FIRST_SEGMENT_AT, 0
  for _, limit in ipairs(rule) do
    local _, expires_at, time, count, size, from = unpack_at(HEADER, plain, segment_at)
    local state, amount = plain, limit.concurrent and operand.slots or operand.cost
    segment_at = from + size
    if expires_at <= extras.now then
      state, time, count, size, expires_at = false, 0, 0, 0, 0
    end
    local wait, remaining, reset, refill =
      limit.decide(state, extras.now, limit, amount, nil, time, count, from, size, expires_at)
    if wait == 0 and amount > 0 then
      remaining, reset, refill =
        select(2, limit.decide(state, extras.now, limit, 0, nil, time, count, from, size, expires_at))
    end
    local own = limit.without_credits or limit
    if state and wait > 0 and (own.monthly or own.boundaries) and extras.now + reset > expires_at then
      extras.stretched = extras.stretched or {}
      extras.stretched[limit.id] = extras.now + reset
    end
    answer(wait)
    answer(remaining)
    answer(reset)
    answer(refill)
    longest = math.max(longest, wait)
  end
  if is_blocked(rule, extras) then
    answer_with(WITH_BLOCK, extras.blocked_ms, answer_at)
  end
  return longest, extras
end

-- Answers as `inspect` does. The counter changes only to start a block, or to store a new skew or a period's new end.
local function refuse(counter, rule, operand)
  local answer_at = replied + 1
  local wait, extras = inspect(counter, rule, operand)
  local blocks = counter and rule.block > 0 and extras.blocked_ms == 0 and wait > 0 and wait < NEVER
  if not blocks and not extras.skew_grew and not extras.stretched then
    return
  end
  local generation, whole = take_apart(counter, {})
  for _, segment in ipairs(extras.stretched and whole.former or {}) do
    segment.expires_at = extras.stretched[segment.id] or segment.expires_at
  end
  if blocks then
    whole.blocked_ms = rule.block
    answer_with(WITH_BLOCK, rule.block, answer_at)
  end
  return put_together(generation, whole, 0, false)
end

-- A full refund lifts a block if its charge was inside every window when the block began.
local function undoes_block(rule, operand, extras)
  local age = extras.now + extras.blocked_ms - rule.block - operand.taken.at
  for _, limit in ipairs(rule) do
    if age >= limit.window then
      return false
    end
  end
  return operand.cost < 0 and operand.cost == -operand.taken.cost
end

-- Corrects the earlier charge that the operand names, or writes back one that was made without Redis.
local function correct(counter, rule, operand)
  local plain, extras = take_apart(counter, rule)
  if not counter or unpack_at(GENERATION, counter) ~= operand.taken.generation then
    -- The counter has been reset since the charge, so it holds nothing to refund.
    operand.cost, operand.slots = math.max(0, operand.cost), math.max(0, operand.slots)
  elseif extras.blocked_ms > 0 and not extras.paused and undoes_block(rule, operand, extras) then
    extras.blocked_ms = 0
  end
  extras.blocked_ms = math.max(extras.blocked_ms, operand.blocked_until - now)
  extras.paused = extras.paused or operand.pauses and operand.blocked_until > now

  local answer_at, age = replied + 1, math.max(0, now - operand.made_at)
  local ttl, updated = apply(plain, rule, operand.cost, operand.slots, operand.taken, extras.now - age)
  ttl, updated = put_together(plain, extras, ttl - age, updated)
  if age > 0 then
    replied = answer_at - 1
    inspect(updated or plain, rule, { cost = 0, slots = 1 })
  elseif is_blocked(rule, extras) then
    answer_with(WITH_BLOCK, extras.blocked_ms, answer_at)
  end
  if extras.now - age ~= now then
    answer_with(WITH_TIME, extras.now - age, answer_at)
  end
  return ttl, updated
end
