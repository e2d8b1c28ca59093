-- Takes the credits out of a counter before the operations of counter.lua see it, and puts them back.
-- Also adds grants and refunds to the lots. Twin of lib/stores/memory/credit-balance.ts.

local MAX_LOTS = 64
local credits_id_bytes = pack('<I6', CREDITS_ID)

-- The position of the first lot that is still valid at `at`, or else `stop`.
local function first_live(data, start, stop, at)
  while start < stop and unpack_at(LOT, data, start) <= at do
    start = start + LOT_SIZE
  end
  return start
end

-- Returns the counter without its credits, the lots that are valid at `at`, and the expired ones.
-- Both are nil if the counter has no credits.
local function take_credits(counter, at)
  local from = counter and string.find(counter, credits_id_bytes, FIRST_SEGMENT_AT, true) and FIRST_SEGMENT_AT
  while from and from <= #counter do
    local id, _, _, _, size, start = unpack_at(HEADER, counter, from)
    if id == CREDITS_ID then
      local stop = start + size
      local live = first_live(counter, start, stop, at)
      local kept = first_live(counter, math.max(start, live - MAX_LOTS * LOT_SIZE), live, now - LOT_GRACE_MS)
      local bare = sub(counter, 1, from - 1) .. sub(counter, stop)
      return #bare >= FIRST_SEGMENT_AT and bare, sub(counter, live, stop - 1), sub(counter, kept, live - 1)
    end
    from = start + size
  end
  return counter
end

-- Returns the TTL and the counter.
local function put_credits(ttl, bare, lots, expired)
  local generation, segments = bare and unpack_at(GENERATION, bare) or 0, bare and sub(bare, FIRST_SEGMENT_AT) or ''
  return load_credits().put(ttl, generation, (expired or '') .. (lots or ''), segments)
end

local function with_lot(lots, expires_at, amount)
  if expires_at <= now then
    return lots
  end
  local start = 1
  while start <= #lots and unpack_at(LOT, lots, start) < expires_at do
    start = start + LOT_SIZE
  end
  local stop = start
  if start <= #lots and unpack_at(LOT, lots, start) == expires_at then
    amount, stop = amount + select(2, unpack_at(LOT, lots, start)), start + LOT_SIZE
  end
  return sub(lots, 1, start - 1) .. pack(LOT, expires_at, amount) .. sub(lots, stop)
end

-- Runs an operation of counter.lua on a counter that may have credits. Returns the TTL and the counter.
local function run_with_credits(operation, counter, rule, operand)
  local at = math.min(operand.made_at or now, now)
  local bare, lots, expired = take_credits(counter, at)
  for start = 1, #(operand.returned or ''), LOT_SIZE do
    lots = with_lot(lots or '', unpack_at(LOT, operand.returned, start))
  end
  if not lots then
    return operation(counter, rule, operand)
  end

  local credits, answer_at = load_credits(), replied + 1
  local ttl, updated = operation(bare, credits.open(lots, rule, operand.returned or '', operand.paid or 0), operand)
  if ttl or operation ~= charge then
    local balance_at = replied + 1
    lots = credits.spend(lots, answer_at, operation == charge or operation == correct)
    if at < now then
      reply[balance_at] = credits.sum_of(sub(lots, first_live(lots, 1, #lots, now)))
    end
  end
  if ttl and operation ~= inspect then
    return put_credits(ttl, updated, lots, expired)
  end
end

-- Returns the TTL and the counter, with its usage removed and its credits kept.
local function only_credits(counter)
  local readable, _, lots, expired = pcall(take_credits, counter, now)
  return put_credits(0, false, readable and lots, expired)
end

-- Returns the TTL and the counter, or nothing if it would hold too many lots or credits.
local function with_grant(counter, operand)
  local bare, lots, expired = take_credits(counter, now)
  local ttl, readable, segments = 0, pcall(segments_of, bare)
  for _, segment in ipairs(readable and segments or {}) do
    ttl = math.max(ttl, segment.expires_at - now)
  end
  lots = with_lot(lots or '', operand.expires_at, operand.cost)
  if #lots <= MAX_LOTS * LOT_SIZE and load_credits().sum_of(lots) <= MAX_COUNT then
    return put_credits(ttl, readable and bare, lots, expired)
  end
end
