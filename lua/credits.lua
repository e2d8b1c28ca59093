-- Spends credits, which extend a rule's longest limit. Twin of lib/stores/memory/credit-balance.ts.
-- Returns a table of functions. `load_credits()` builds it only when a batch meets credits.
--
-- For each counter, call `open`, apply the rule that it returns, then call `spend` and `put`.

local credits = {}
-- Of the open counter: its balance, the credits that the operation needs, those that it refunds, and
-- those that were already spent on it during an outage.
local balance, needed, refunded, paid

function credits.sum_of(lots)
  local sum = 0
  for start = 1, #lots, LOT_SIZE do
    local _, amount = unpack_at(LOT, lots, start)
    sum = sum + amount
  end
  return sum
end

-- Wraps a limit, so that credits pay for the part of a cost that its quota cannot.
local function with_credits(limit)
  local decide, unrefusable = limit.decide, { at = now, cost = 0 }
  local function decide_with_credits(state, at, _, cost, taken, time, count, from, size, ends_at)
    cost = cost < 0 and math.min(0, cost + refunded) or cost
    local wait, remaining, reset, refill, data, new_time, new_count =
      decide(state, at, limit, cost, taken, time, count, from, size, ends_at)
    local shortfall = wait > 0 and cost - remaining or -remaining
    shortfall = shortfall < cost and shortfall or cost
    if shortfall > 0 and taken then
      -- A use that is written back after its window is not counted, and so needs no credits.
      local _, remaining_before = decide(state, at, limit, 0, taken, time, count, from, size, ends_at)
      shortfall = math.min(shortfall, remaining_before - remaining)
    end
    if paid > 0 then
      shortfall = math.max(shortfall, math.min(cost, paid))
    end
    local covered = shortfall < 0 and 0 or shortfall < balance and shortfall or balance
    needed = cost > 0 and covered or needed
    if wait > 0 and balance > 0 and covered == cost then
      -- Credits pay for all of it, so the refusal's unchanged state is the right one.
      wait = 0
    elseif covered > 0 then
      taken = taken or covered == shortfall and unrefusable or nil
      return decide(state, at, limit, cost - covered, taken, time, count, from, size, ends_at)
    end
    return wait, remaining, reset, refill, data, new_time, new_count
  end
  return { id = limit.id, window = limit.window, decide = decide_with_credits, without_credits = limit }
end

-- Returns the rule to apply to a counter that has these lots.
function credits.open(lots, rule, returned, paid_before)
  balance, needed, paid = credits.sum_of(lots), 0, paid_before
  refunded = returned ~= '' and credits.sum_of(returned) or 0
  if not rule.with_credits then
    rule.with_credits = { block = rule.block, unpack(rule) }
    if rule.credited > 0 then
      rule.with_credits[rule.credited] = with_credits(rule[rule.credited])
    end
  end
  return rule.with_credits
end

-- Adds the balance to the answer at `answer_at`. If `spent` is true, it first takes the needed credits,
-- and adds those to the answer too. Returns the lots that are left.
function credits.spend(lots, answer_at, spent)
  local amount, count_at = spent and needed or 0, replied + 2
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

-- Stores lots as a counter's first segment. Returns the TTL and the counter, which is false if it is empty.
function credits.put(ttl, generation, lots, segments)
  if lots == '' then
    return ttl, segments ~= '' and pack(GENERATION, generation) .. segments
  end
  local expires_at = unpack_at(LOT, lots, #lots - LOT_SIZE + 1)
  local kept_ms = expires_at + LOT_GRACE_MS - now
  local header = pack(FIRST_HEADER, generation, CREDITS_ID, expires_at, 0, 0, #lots)
  return kept_ms > ttl and kept_ms or ttl, header .. lots .. segments
end

return credits
