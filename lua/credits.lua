-- Lets credits extend a rule's longest limit. Twin of `decide` in lib/stores/memory/account.ts.
--
-- This file and quick-account.lua are built by `load_credits()`, only when a batch meets an account.
-- For each operation: apply the rule that `with_credits` returns, then spend what `figures` says is needed.

local credits = {}

-- The balance, the credits that the operation needs, those that it refunds, and those that were
-- already spent on it during an outage.
local balance, needed, refunded, paid

local function sum_of(lots)
  local sum = 0
  for start = 1, #lots, LOT_SIZE do
    local _, amount = unpack_at(LOT, lots, start)
    sum = sum + amount
  end
  return sum
end
credits.sum_of = sum_of

-- Wraps a limit, so that credits pay for the part of a cost that its quota cannot.
local function extended(limit)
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
    needed = covered > needed and covered or needed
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

-- Returns the rule to apply. `held` is the sum of the open account's lots.
local function with_credits(rule, held, refunded_now, paid_before)
  balance, refunded, paid = held, refunded_now, paid_before
  needed = paid < balance and paid or balance
  if rule.credited == 0 or balance + refunded == 0 then
    return rule
  elseif not rule.with_credits then
    rule.with_credits = { block = rule.block, blocks = rule.blocks, unpack(rule) }
    rule.with_credits[rule.credited] = extended(rule[rule.credited])
  end
  return rule.with_credits
end
credits.with_credits = with_credits

-- When a limit would be free again if it were used up at `at`. The credits used are counted until then.
local function period_end(limit, at)
  local _, _, reset = limit.decide(false, at, limit, math.max(1, limit.burst), { at = at, cost = 0 }, 0, 0, 1, 0, 0)
  return at + reset
end
credits.period_end = period_end

function credits.figures()
  return balance, needed
end
