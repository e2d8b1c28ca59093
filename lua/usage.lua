-- Adds uses to the open account's past usage. Twin of lib/stores/memory/usage-rows.ts.
--
-- A row is a day or a billing period: its kind, start, end and quota, then what was used, the part that
-- credits paid for, and the overage. A period's last field is the use of its quota since the latest reset.
-- The latest day and the latest period come first. filing.lua moves final rows out of the counter.

-- A row is GUESSED if it began while the caller's own dates could not be looked up.
local DAY_ROW, PERIOD_ROW, GUESSED_ROW = 0, 1, 2

-- The counters that have a new row, by the index of their key.
local unfiled = {}

-- Returns a list of days and a list of periods, each oldest first.
local function unpack_rows()
  local lists = { [DAY_ROW] = {}, [PERIOD_ROW] = {} }
  for from = #account.rows - ROW_SIZE + 1, 1, -ROW_SIZE do
    local kind, start, finish, quota, used, credits, overage, counted = unpack_at(ROW, account.rows, from)
    local list = lists[kind % GUESSED_ROW]
    list[#list + 1] = {
      is_guessed = kind >= GUESSED_ROW, start = start, finish = finish, quota = quota,
      used = used, credits = credits, overage = overage, counted = counted,
    }
  end
  return lists[DAY_ROW], lists[PERIOD_ROW]
end

local function packed_row(kind, row)
  kind = row.is_guessed and kind + GUESSED_ROW or kind
  return pack(ROW, kind, row.start, row.finish, row.quota, row.used, row.credits, row.overage, row.counted)
end

local function pack_rows(days, periods)
  local rows = packed_row(DAY_ROW, days[#days]) .. packed_row(PERIOD_ROW, periods[#periods])
  for index = #days - 1, 1, -1 do
    rows = rows .. packed_row(DAY_ROW, days[index])
  end
  for index = #periods - 1, 1, -1 do
    rows = rows .. packed_row(PERIOD_ROW, periods[index])
  end
  account.rows, account.rows_until = rows, math.max(days[#days].finish, periods[#periods].finish) + account.keep
end

-- The start and the end around `at`, among the four boundaries at a position of the batch.
local function bounds_around(at, position)
  local before, start, finish, after = unpack_at('<dddd', batch, position)
  if at < start then
    return at < before and at or before, at < before and at or start
  end
  return at < finish and start or finish, at < finish and finish or after
end

-- Returns the index of the last row that starts by `at`, and that row if it contains `at`.
local function find_row(rows, at)
  local index = #rows
  while index > 0 and rows[index].start > at do
    index = index - 1
  end
  return index, index > 0 and at < rows[index].finish and rows[index]
end

local function is_final(rows, at, position, present)
  local _, row = find_row(rows, at)
  return at < account.archived_until or (row and row.finish or select(2, bounds_around(at, position))) + DAY <= present
end

-- Returns the row that contains `at`, and whether it is new. Rows never overlap.
local function row_at(rows, at, position, is_guess)
  local start, finish = bounds_around(at, position)
  local index, row = find_row(rows, at)
  if row and (is_guess or not row.is_guessed) then
    return row, false
  elseif row and row.start < start then
    row.finish, row = start, nil
  elseif row then
    index = index - 1
    table.remove(rows, index + 1)
  end
  row = row or { quota = MAX_COUNT, used = 0, credits = 0, overage = 0, counted = 0 }
  row.is_guessed = is_guess
  row.start = is_guess and at or math.max(start, index > 0 and rows[index].finish or account.archived_until)
  row.finish = math.min(finish, rows[index + 1] and rows[index + 1].start or NEVER)
  table.insert(rows, index + 1, row)
  return row, true
end

local function add_to_row(row, cost, credits, overage)
  if row.used + cost <= MAX_COUNT then
    row.used, row.credits, row.overage = row.used + cost, row.credits + credits, row.overage + overage
  end
end

-- Adds a use to the rows that contain `at`. `present` is the counter's time. A use has these fields:
--   cost, credits    the cost, and the part that credits have paid. Each can be negative or 0
--   uncounted        the part that the limits have not taken
--   made_at          when they have taken the rest
--   period_end, limit_used    those of the calendar limit afterwards, if it holds any use
local function record(key, rule, at, present, use)
  local cost, credits, period_end, limit_used = use.cost, use.credits, use.period_end, use.limit_used
  local days, periods = unpack_rows()
  local is_guess, is_first = rule.unsure or false, #periods == 0
  if at > present or is_final(days, at, rule.bounds_at, present) or is_final(periods, at, rule.bounds_at + 32, present) then
    at = present
  end
  local day, is_new_day = row_at(days, at, rule.bounds_at, is_guess)
  local period, is_new_period = row_at(periods, at, rule.bounds_at + 32, is_guess)
  -- The period ends when the limit's does, which a change of anchor or plan can move.
  if period_end and period_end > present and period.finish > present and (cost > 0 and not is_guess or is_new_period) then
    period.finish = period == periods[#periods] and period_end or period.finish
  end
  if not is_guess and (cost > 0 or is_new_period) then
    period.quota = rule.calendar > 0 and rule[rule.calendar].quota or MAX_COUNT
  end
  day.quota = (cost > 0 or is_new_day) and period.quota or day.quota

  -- What a settlement adds after its period has ended is taken from the next period's quota.
  local change = cost > 0 and use.made_at >= period.finish and 0 or cost - credits - use.uncounted
  if limit_used and period.finish == period_end and (is_first or change > 0 and not is_new_period and not is_guess) then
    period.counted = math.max(0, limit_used - change)
  end
  local over_before = is_new_period and not is_first and 0 or math.max(0, period.counted - period.quota)
  period.counted = math.min(MAX_COUNT, math.max(0, period.counted + change))
  -- After a change of quota or a reset, a refund must still leave an overage between 0 and the unpaid use.
  local more, unpaid = math.max(0, period.counted - period.quota) - over_before, period.used + cost - period.credits - credits
  local overage = math.max(0, math.min(period.overage + more, unpaid)) - period.overage
  add_to_row(day, cost, credits, overage)
  add_to_row(period, cost, credits, overage)
  account.keep = rule.keep
  pack_rows(days, periods)
  if is_new_day or is_new_period then
    unfiled[key] = true
  end
end
books.record = record

-- A reset gives the caller a fresh quota, so what follows is no overage.
function books.restart_period()
  if account.rows ~= '' then
    local days, periods = unpack_rows()
    periods[#periods].counted = 0
    pack_rows(days, periods)
  end
end
