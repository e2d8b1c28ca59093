-- Takes a counter's credits out before the functions of counter.lua see it, and changes its lots.
-- Twin of lib/stores/memory/purse.ts.
--
-- A lot that has lapsed stays for a day, to pay for what was used in its time and is yet to be written back.

local MAX_LOTS = 64
local credits_mark = pack('<I6', CREDITS_ID)

-- Where the first lot that outlives `at` starts, or `stop`.
local function first_live(text, start, stop, at)
  while start < stop and unpack_at(LOT, text, start) <= at do
    start = start + LOT_SIZE
  end
  return start
end

-- Gives the counter without its credits, the lots that outlive `at`, and the lapsed ones.
-- A counter without credits is given back alone.
local function take_credits(counter, at)
  local from = counter and string.find(counter, credits_mark, FIRST_SEGMENT_AT, true) and FIRST_SEGMENT_AT
  while from and from <= #counter do
    local id, _, _, _, size, start = unpack_at(HEADER, counter, from)
    if id == CREDITS_ID then
      local stop = start + size
      local live = first_live(counter, start, stop, at)
      local kept = first_live(counter, math.max(start, live - MAX_LOTS * LOT_SIZE), live, now - LAPSED_MS)
      local bare = sub(counter, 1, from - 1) .. sub(counter, stop)
      return #bare >= FIRST_SEGMENT_AT and bare, sub(counter, live, stop - 1), sub(counter, kept, live - 1)
    end
    from = start + size
  end
  return counter
end

-- Gives the TTL and the counter.
local function put_credits(ttl, bare, lots, lapsed)
  local generation, segments = bare and unpack_at(GENERATION, bare) or 0, bare and sub(bare, FIRST_SEGMENT_AT) or ''
  return load_credits().put(ttl, generation, (lapsed or '') .. (lots or ''), segments)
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

-- Runs a function of counter.lua on a counter that may have credits, and gives what that gives.
local function run_with_credits(operation, counter, rule, order)
  local at = math.min(order.made_at or now, now)
  local bare, lots, lapsed = take_credits(counter, at)
  for start = 1, #(order.returned or ''), LOT_SIZE do
    lots = with_lot(lots or '', unpack_at(LOT, order.returned, start))
  end
  if not lots then
    return operation(counter, rule, order)
  end

  local credits, answer_at = load_credits(), replied + 1
  local ttl, updated = operation(bare, credits.open(lots, rule, order.returned or '', order.paid or 0), order)
  if ttl or operation ~= charge then
    local balance_at = replied + 1
    lots = credits.spend(lots, answer_at, operation == charge or operation == correct)
    if at < now then
      reply[balance_at] = credits.sum_of(sub(lots, first_live(lots, 1, #lots, now)))
    end
  end
  if ttl and operation ~= inspect then
    return put_credits(ttl, updated, lots, lapsed)
  end
end

-- The counter with nothing but its credits. Gives its TTL too.
local function only_credits(counter)
  local readable, _, lots, lapsed = pcall(take_credits, counter, now)
  return put_credits(0, false, readable and lots, lapsed)
end

-- Gives the TTL and the counter, or nothing if it would hold too much.
local function with_grant(counter, order)
  local bare, lots, lapsed = take_credits(counter, now)
  local ttl, readable, segments = 0, pcall(segments_of, bare)
  for _, segment in ipairs(readable and segments or {}) do
    ttl = math.max(ttl, segment.expires_at - now)
  end
  lots = with_lot(lots or '', order.expires_at, order.cost)
  if #lots <= MAX_LOTS * LOT_SIZE and load_credits().sum_of(lots) <= MAX_COUNT then
    return put_credits(ttl, readable and bare, lots, lapsed)
  end
end
