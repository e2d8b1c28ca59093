-- Helpers, which are put before each part that calls them. Twin of lib/algorithms/arithmetic.ts.

-- Adds a settlement's cost to a count, within 0 and the largest count.
local function corrected(count, cost)
  return count + cost > MAX_COUNT and count or math.max(0, count + cost)
end

-- Quotient and remainder of a * b / divisor, exact although a * b may pass 2^53.
local function mul_div(a, b, divisor)
  local product = a * b
  if product < 2 ^ 53 then
    local remainder = product % divisor
    return (product - remainder) / divisor, remainder
  end
  -- Long multiplication by the base-4096 digits of b. The divisor is below 2^40.
  local low = a % divisor
  local quotient, remainder = 0, 0
  for shift = 36, 0, -12 do
    local partial = remainder * 4096 + low * (math.floor(b / 2 ^ shift) % 4096)
    remainder = partial % divisor
    quotient = quotient * 4096 + (partial - remainder) / divisor
  end
  return quotient + (a - low) / divisor * b, remainder
end
