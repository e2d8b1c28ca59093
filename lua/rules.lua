-- Reads a batch's rules. driver.lua has their layout.

local MONTHLY, CONCURRENT, WITH_EDGES, SOFT, PROVISIONAL = 1, 2, 3, 4, 8
-- A limit's id is its algorithm's code times this, plus its window.
local WINDOWS = 2 ^ 36

-- A table that starts with a place for its first item is much quicker to fill.
local rules = { false }
do
  -- Each customer may have a rule of its own, and they all share their algorithms.
  local unread, built = rules_at, {}
  for index = 1, rule_count do
    local block, credited, limit_count
    block, credited, limit_count, unread = unpack_at('<dBB', batch, unread)
    local rule = { false, block = block, credited = credited }
    for position = 1, limit_count do
      local id, quota, burst, max_entries, slice, kind
      id, quota, burst, max_entries, slice, kind, unread = unpack_at('<dddddB', batch, unread)
      local window = id % WINDOWS
      local code = (id - window) / WINDOWS
      local decide = built[code] or algorithm(code)
      built[code] = decide
      -- With the one field that its kind adds, it fits the smaller size of table.
      local limit =
        { id = id, quota = quota, window = window, burst = burst, max_entries = max_entries, slice = slice, decide = decide }
      if kind >= PROVISIONAL then
        kind, limit.provisional = kind - PROVISIONAL, true
      end
      if kind >= SOFT then
        kind = kind - SOFT
        limit.decide = function(state, at, limit, cost, taken, ...)
          return decide(state, at, limit, cost, taken or { at = at, cost = 0 }, ...)
        end
      end
      if kind == WITH_EDGES then
        local before, start, finish, after
        before, start, finish, after, unread = unpack_at('<dddd', batch, unread)
        limit.edges = { before, start, finish, after }
      elseif kind > 0 then
        limit[kind == MONTHLY and 'monthly' or 'concurrent'] = true
      end
      rule[position] = limit
    end
    rules[index] = rule
  end
end
