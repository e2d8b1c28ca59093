-- Starts, lifts and reads the blocks in a counter's extras: see arrange.lua. Twin of lib/stores/memory/blocks.ts.
--
-- A streak is the segment that counts the blocks in a row, under a rule whose block grows. It expires a day
-- after the latest of them ends. Shadow mode keeps its blocks in a streak of its own, the trial, which no
-- enforced rule reads.

local function is_trial(rule)
  return rule[1] and rule[1].provisional
end

-- The id of the streak that a rule writes, if it has one.
local function streak_id(rule)
  return rule.block > 0 and (is_trial(rule) and TRIAL_ID or rule.blocks and STREAK_ID)
end

-- A trial carries on from the real streak.
local function latest_streak(rule, extras)
  local id = streak_id(rule)
  return id and (extras[id] or extras[STREAK_ID])
end

-- A trial of a single block has the count 0, and expires with that block.
local function block_end(streak)
  return streak.expires_at - (streak.count > 0 and DAY or 0)
end

local function streak_of(id, expires_at, start, count, has_been_served, earlier_expiry)
  return { id = id, expires_at = expires_at, time = start, count = count, data = pack(STREAK, has_been_served, earlier_expiry) }
end

-- A block is ignored if the rule has lost its `block` option since. A pause always applies.
local function blocked_for(rule, extras)
  local blocked_ms = (rule.block > 0 or extras.paused) and extras.blocked_ms or 0
  local trial = extras[TRIAL_ID]
  return trial and streak_id(rule) == TRIAL_ID and math.max(blocked_ms, block_end(trial) - extras.now) or blocked_ms
end

-- The length of the block that a refusal starts, or 0. A window that is still full from before the latest
-- block is no new offence, so a growing block waits until the caller has been served again.
local function next_block(rule, extras)
  local streak = rule.blocks and latest_streak(rule, extras)
  if not streak then
    return rule.block
  end
  return unpack_at(STREAK, streak.data) == 1 and rule.blocks[math.min(streak.count + 1, #rule.blocks)] or 0
end

-- Blocks that overlap are one step. Several instances can each start one during an outage.
local function add_block(rule, extras, start, finish)
  local id, latest = streak_id(rule), latest_streak(rule, extras)
  if not is_trial(rule) then
    extras.blocked_ms = math.max(extras.blocked_ms, finish - extras.now)
  end
  if not id then
    return
  elseif latest and start < block_end(latest) then
    local expires_at = latest.expires_at + math.max(0, finish - block_end(latest))
    extras[id] = streak_of(id, expires_at, latest.time, latest.count, unpack_at(STREAK, latest.data))
  elseif rule.blocks then
    extras[id] = streak_of(id, finish + DAY, start, latest and latest.count + 1 or 1, 0, latest and latest.expires_at or 0)
  else
    extras[id] = streak_of(id, finish, start, 0, 0, 0)
  end
end

-- A full refund lifts a block if its charge was inside every window when the block began. That undoes its step.
local function lift_block(rule, extras, charged_at)
  local streak = extras[streak_id(rule)]
  streak = streak and block_end(streak) > extras.now and streak
  if extras.paused or not streak and (is_trial(rule) or extras.blocked_ms == 0) then
    return
  end
  local start = streak and streak.time or extras.now + extras.blocked_ms - rule.block
  for _, limit in ipairs(rule) do
    if start - charged_at >= limit.window then
      return
    end
  end
  if not is_trial(rule) then
    extras.blocked_ms = 0
  end
  if streak then
    local _, earlier_expiry = unpack_at(STREAK, streak.data)
    extras[streak.id] = streak_of(streak.id, earlier_expiry, start, math.max(0, streak.count - 1), 1, 0)
  end
end

-- Notes that the caller has been charged at `at`. An enforced charge also ends a trial.
local function note_served(rule, extras, at)
  if extras[TRIAL_ID] and not is_trial(rule) then
    extras[TRIAL_ID] = nil
  end
  for id = STREAK_ID, TRIAL_ID do
    local streak = extras[id]
    if streak and at >= block_end(streak) then
      streak.data = pack(STREAK, 1, 0)
    end
  end
end
