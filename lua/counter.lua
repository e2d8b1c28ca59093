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

-- Adds any block to the answer that starts at `answer_at`, and the streaks if the rule has one.
local function answer_block(rule, extras, answer_at)
  local blocked_ms = blocked_for(rule, extras)
  if not latest_streak(rule, extras) and blocked_ms == 0 then
    return
  end
  answer_with(WITH_BLOCK, blocked_ms, answer_at)
  if not streak_id(rule) then
    return
  end
  answer((extras[STREAK_ID] and 1 or 0) + (extras[TRIAL_ID] and 1 or 0))
  for id = STREAK_ID, TRIAL_ID do
    local streak = extras[id]
    if streak then
      local has_been_served, earlier_expiry = unpack_at(STREAK, streak.data)
      for _, field in ipairs({ id, streak.expires_at, streak.time, streak.count, has_been_served, earlier_expiry }) do
        answer(field)
      end
    end
  end
end

-- Returns nothing if the check is refused.
local function charge(counter, rule, operand)
  local plain, extras = take_apart(counter, rule)
  if blocked_for(rule, extras) > 0 then
    return
  end
  local answer_at = replied + 1
  local ttl, updated = apply(plain, rule, operand.cost, operand.slots, nil, extras.now)
  if not ttl then
    return
  elseif operand.cost > 0 then
    note_served(rule, extras, extras.now)
  end
  answer_block(rule, extras, answer_at)
  if extras.now ~= now then
    answer_with(WITH_TIME, extras.now, answer_at)
  end
  return put_together(plain, extras, ttl, updated)
end

-- Answers with the current figures and each limit's wait. Returns the longest wait and the extras.
-- A refusal may show that a billing period has been stretched. Its new end goes into `extras.stretched`.
local function answer_limits(counter, rule, operand)
  local plain, extras = take_apart(counter, rule)
  answer(unpack_at(GENERATION, plain) + WITH_WAITS)
  local segment_at, longest = FIRST_SEGMENT_AT, 0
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
  return longest, extras
end

local function inspect(counter, rule, operand)
  local answer_at = replied + 1
  local _, extras = answer_limits(counter, rule, operand)
  answer_block(rule, extras, answer_at)
end

-- Answers as `inspect` does. The counter changes only to start a block, or to store a new skew or a period's new end.
local function refuse(counter, rule, operand)
  local answer_at = replied + 1
  local wait, extras = answer_limits(counter, rule, operand)
  local earns_block = counter and wait > 0 and wait < NEVER and blocked_for(rule, extras) == 0
  local block_ms = earns_block and next_block(rule, extras) or 0
  if block_ms == 0 and not extras.skew_grew and not extras.stretched then
    return answer_block(rule, extras, answer_at)
  end
  local generation, whole = take_apart(counter, {})
  for _, segment in ipairs(extras.stretched and whole.former or {}) do
    segment.expires_at = extras.stretched[segment.id] or segment.expires_at
  end
  if block_ms > 0 then
    add_block(rule, whole, whole.now, whole.now + block_ms)
  end
  answer_block(rule, whole, answer_at)
  return put_together(generation, whole, 0, false)
end

-- The rule for a settlement after a short reset. Its short limits neither refund nor count what came before that.
local function since_reset(rule, reset_at)
  local limits = { unpack(rule) }
  for position, limit in ipairs(rule) do
    local function decide(state, at, _, cost, taken, ...)
      return limit.decide(state, at, limit, (cost < 0 and taken.at or at) < reset_at and 0 or cost, taken, ...)
    end
    if limit.window < DAY then
      limits[position] = { id = limit.id, concurrent = limit.concurrent, decide = decide }
    end
  end
  return limits
end

-- Corrects the earlier charge that the operand names, or writes back one that was made without Redis.
local function correct(counter, rule, operand)
  local plain, extras = take_apart(counter, rule)
  local answer_at, age = replied + 1, math.max(0, now - operand.made_at)
  local at, taken = extras.now - age, operand.taken
  local reset_at = extras[SHORT_RESET_ID] and extras[SHORT_RESET_ID].time
  if not counter or unpack_at(GENERATION, counter) ~= taken.generation then
    -- The counter has been reset since the charge, so it holds nothing to refund.
    operand.cost, operand.slots = math.max(0, operand.cost), math.max(0, operand.slots)
  elseif operand.cost < 0 and operand.cost == -taken.cost and taken.at >= (reset_at or 0) then
    lift_block(rule, extras, taken.at)
  end
  if operand.cost > 0 then
    note_served(rule, extras, at)
  end
  local blocked_ms = operand.blocked_until - now
  if operand.blocked_until > 0 and at >= (reset_at or 0) then
    if not operand.pauses then
      add_block(rule, extras, at, extras.now + blocked_ms)
    elseif blocked_ms > 0 then
      extras.blocked_ms, extras.paused = math.max(extras.blocked_ms, blocked_ms), true
    end
  end

  local ttl, updated = apply(plain, reset_at and since_reset(rule, reset_at) or rule, operand.cost, operand.slots, taken, at)
  ttl, updated = put_together(plain, extras, ttl - age, updated)
  if age > 0 then
    replied = answer_at - 1
    inspect(updated or plain, rule, { cost = 0, slots = 1 })
  else
    answer_block(rule, extras, answer_at)
  end
  if at ~= now then
    answer_with(WITH_TIME, at, answer_at)
  end
  return ttl, updated
end
