-- Reads the batch's rules into `rules`. A rule is a list of limits, with `block` and `credited`. It has `unsure`
-- if the caller's plan could not be looked up, `blocks` if its block grows, and `keep`, `calendar` and `bounds_at`
-- if it keeps usage.
--
-- A limit's `decide` is its algorithm, which `algorithm(code)` builds. Each is a pure function:
--
--   decide(counter, now, limit, cost, taken, time, count, from, size, expires_at)
--     counter     the stored bytes, or false if the limit has no live segment
--     cost        0 only reads. With `taken` it is never refused, and below 0 it is a refund
--     taken       the earlier charge that a settlement corrects: { at, cost }
--     time, count, expires_at     the segment's fields
--     from, size  where the segment's data is in `counter`. It can be long, so it is not copied out
--   returns wait, remaining, reset, refill, the new data or nothing if it is unchanged, time, count

-- A limit's kind is 0, MONTHLY, CONCURRENT or WITH_PERIODS, plus the flags SOFT and PROVISIONAL.
local MONTHLY, CONCURRENT, WITH_PERIODS, SOFT, PROVISIONAL = 1, 2, 3, 4, 8
-- A rule's kind is the sum of these flags.
local KEEPS_USAGE, UNSURE, GROWS = 1, 2, 4

-- The `false` reserves room for the first item, which makes filling the table much faster.
local rules, cursor = { false }, rules_at
do
  -- Each algorithm is built once, however many rules use it.
  local built = {}
  for index = 1, rule_count do
    local block, credited, flags, limit_count
    block, credited, flags, limit_count, cursor = unpack_at('<dBBB', batch, cursor)
    local rule = { false, block = block, credited = credited }
    if flags > 0 then
      if flags >= GROWS then
        flags, rule.blocks = flags - GROWS, { unpack_at('<' .. string.rep('d', batch:byte(cursor)), batch, cursor + 1) }
        cursor = table.remove(rule.blocks)
      end
      rule.unsure = flags >= UNSURE or nil
      if flags % UNSURE == KEEPS_USAGE then
        rule.keep, rule.calendar, rule.bounds_at = unpack_at('<dB', batch, cursor)
        cursor = rule.bounds_at + 64
      end
    end
    for position = 1, limit_count do
      local id, quota, burst, max_entries, slice, kind
      id, quota, burst, max_entries, slice, kind, cursor = unpack_at('<dddddB', batch, cursor)
      local window = id % WINDOWS
      local code = (id - window) / WINDOWS
      local decide = built[code] or algorithm(code)
      built[code] = decide
      -- With the field for its kind, this table has eight. A ninth would make Lua resize it.
      local limit = {
        id = id, quota = quota, window = window, burst = burst,
        max_entries = max_entries, slice = slice, decide = decide,
      }
      if kind >= PROVISIONAL then
        kind, limit.provisional = kind - PROVISIONAL, true
      end
      if kind >= SOFT then
        -- A soft limit is charged like a settlement, so it never refuses.
        kind, limit.soft = kind - SOFT, true
        limit.decide = function(state, at, limit, cost, taken, ...)
          return decide(state, at, limit, cost, taken or { at = at, cost = 0 }, ...)
        end
      end
      if kind == WITH_PERIODS then
        local before, start, finish, after
        before, start, finish, after, cursor = unpack_at('<dddd', batch, cursor)
        limit.boundaries = { before, start, finish, after }
      elseif kind > 0 then
        limit[kind == MONTHLY and 'monthly' or 'concurrent'] = true
      end
      rule[position] = limit
    end
    rules[index] = rule
  end
end
local names_at = cursor
