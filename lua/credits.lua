-- Spends credits, which extend a rule's longest limit. Twin of lib/stores/memory/purse.ts.
-- Most batches have none, so this is built only when one does.
--
-- Credits are the first segment of a counter. Its text is the lots, soonest expiry first. A lot is an
-- expiry time and an amount.

local LOT, LOT_SIZE, LAPSED_MS = '<I6I6', 12, 86400000

local credits = {}
-- For the counter at hand: its balance, what its longest limit has drawn, what a refund has returned,
-- and what credits have paid for without Redis.
local balance, drawn, refunded, paid

function credits.sum_of(lots)
  local sum = 0
  for start = 1, #lots, LOT_SIZE do
    local _, amount = unpack_at(LOT, lots, start)
    sum = sum + amount
  end
  return sum
end

-- The limit, drawing on the balance for what its quota lacks.
local function drawing(limit)
  local decide, unasked = limit.decide, { at = now, cost = 0 }
  local function draw(state, at, _, cost, taken, time, count, from, size, ends_at)
    cost = cost < 0 and math.min(0, cost + refunded) or cost
    local wait, remaining, reset, refill, text, new_time, new_count =
      decide(state, at, limit, cost, taken, time, count, from, size, ends_at)
    local short = wait > 0 and cost - remaining or -remaining
    short = short < cost and short or cost
    if short > 0 and taken then
      -- What is written back after its window is not counted, and so needs no credits.
      short = math.min(short, select(2, decide(state, at, limit, 0, taken, time, count, from, size, ends_at)) - remaining)
    end
    if paid > 0 then
      short = math.max(short, math.min(cost, paid))
    end
    local covered = short < 0 and 0 or short < balance and short or balance
    drawn = cost > 0 and covered or drawn
    if wait > 0 and balance > 0 and covered == cost then
      -- The refusal has changed nothing, which is just what a charge that credits pay for does.
      wait = 0
    elseif covered > 0 then
      taken = taken or covered == short and unasked or nil
      return decide(state, at, limit, cost - covered, taken, time, count, from, size, ends_at)
    end
    return wait, remaining, reset, refill, text, new_time, new_count
  end
  return { id = limit.id, window = limit.window, decide = draw, without_credits = limit }
end

-- Gives the rule to apply to a counter that has these lots.
function credits.open(lots, rule, returned, paid_before)
  balance, drawn, refunded, paid = credits.sum_of(lots), 0, returned ~= '' and credits.sum_of(returned) or 0, paid_before
  if not rule.with_credits then
    rule.with_credits = { block = rule.block, unpack(rule) }
    if rule.credited > 0 then
      rule.with_credits[rule.credited] = drawing(rule[rule.credited])
    end
  end
  return rule.with_credits
end

-- Adds the balance to the answer at `answer_at`, and the lots that were drawn on if they are `spent`.
-- Gives the lots that are left.
function credits.spend(lots, answer_at, spent)
  local amount, count_at = spent and drawn or 0, replied + 2
  reply[answer_at] = reply[answer_at] + WITH_CREDITS
  reply[count_at - 1], reply[count_at], replied = balance - amount, 0, count_at
  while amount > 0 do
    local expires_at, held = unpack_at(LOT, lots)
    local taken = held < amount and held or amount
    reply[replied + 1], reply[replied + 2], replied = expires_at, taken, replied + 2
    reply[count_at], amount = reply[count_at] + 1, amount - taken
    local later = #lots > LOT_SIZE and sub(lots, LOT_SIZE + 1) or ''
    lots = taken < held and pack(LOT, expires_at, held - taken) .. later or later
  end
  return lots
end

-- Puts lots ahead of a counter's other segments. Gives the TTL and the counter, which is false if it is empty.
function credits.put(ttl, generation, lots, segments)
  if lots == '' then
    return ttl, segments ~= '' and pack(GENERATION, generation) .. segments
  end
  local expires_at = unpack_at(LOT, lots, #lots - LOT_SIZE + 1)
  local kept_ms = expires_at + LAPSED_MS - now
  return kept_ms > ttl and kept_ms or ttl, pack(FIRST_HEADER, generation, CREDITS_ID, expires_at, 0, 0, #lots) .. lots .. segments
end

return credits
