-- Reads a batch's rules and amounts, which leaves `from` at its first check. See driver.lua.

local MONTHLY, CONCURRENT = 1, 2

-- A table that starts with a place for its first item is much quicker to fill.
local rules, amounts = { false }, { 0 }
for index = 1, rule_count do
  local block, limit_count
  block, limit_count, from = unpack_at('<dB', batch, from)
  local rule = { false, block = block, blank = false }
  for position = 1, limit_count do
    local name, id, quota, window, burst, slots, slice, kind, next_from = unpack_at('<sddddddB', batch, from)
    rule[position], from = {
      id = id, quota = quota, window = window, burst = burst, slots = slots, slice = slice,
      monthly = kind == MONTHLY, concurrent = kind == CONCURRENT, decide = algorithm(name),
    }, next_from
  end
  rules[index] = rule
end
for index = 1, amount_count do
  amounts[index], from = unpack_at('<d', batch, from)
end
