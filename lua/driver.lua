-- Decides a batch of requests, each all or nothing, with the answers they would get one by one.
--
-- KEYS     the counters of the batch, each once
-- ARGV[1]  JSON: [deadline, test clock or false, rules, orders]
--            rule:  [block ms, limit...]
--            order: [action, rule index, cost, slots, and to settle: taken at, cost, generation]
-- ARGV[2]  two bytes for each check: its key index, then its order index, plus 64 when the next
--          check belongs to the same request
-- Reply    packed doubles: Redis's time, the time used, then for each check its generation, its
--          block ms, and each limit's wait, remaining and reset. The generation of a check whose
--          algorithm failed is -1. Past the deadline, the reply is Redis's time alone.

local CONSUME, PEEK, SETTLE, MORE = 1, 2, 3, 64
-- A test clock may stand still while Redis's own runs out the TTL.
local MIN_TTL = batch[2] and 10000 or 1

local rules, orders, checks, byte = batch[3], batch[4], ARGV[2], string.byte
for index = 1, #rules do
  local rule = rules[index]
  rule.block, rule.positions = table.remove(rule, 1), {}
  for position = 1, #rule do
    local limit = rule[position]
    limit.decide, rule.positions[limit.id] = algorithm(limit.algorithm), position
  end
end
for index = 1, #orders do
  local sent = orders[index]
  local taken = sent[1] == SETTLE and { at = sent[5], cost = sent[6], generation = sent[7] }
  orders[index] = { action = sent[1], rule = rules[sent[2]], cost = sent[3], slots = sent[4], taken = taken }
end

-- A key of another type reads as absent, and is overwritten.
local counters = redis.call('MGET', unpack(KEYS))
local ttls = {}

local function check_at(from)
  local key, order = byte(checks, from, from + 1)
  return key, orders[order % MORE]
end

-- Gives a refused request's figures as they stand, and starts the blocks that it has earned.
local function refuse(first, last, n)
  for from = first, last, 2 do
    local key, order = check_at(from)
    local head, block_ms, wait = n, order.rule.block, nil
    n, wait = apply(counters[key], order, n, true)
    if block_ms > 0 and wait > 0 and wait < NEVER and reply[head + 2] == 0 and counters[key] then
      counters[key], ttls[key] = start_block(counters[key], block_ms)
      reply[head + 2] = block_ms
    end
  end
  return n
end

-- Charges the checks from `from` on. Their counters change only if none of them has to wait.
local function consume(from, last, n)
  local key, order = check_at(from)
  local wait, counter, ttl
  n, wait, counter, ttl = apply(counters[key], order, n)
  n = wait == 0 and (from == last and n or consume(from + 2, last, n))
  if n then
    counters[key], ttls[key] = counter, ttl
  end
  return n
end

local function run(first, last, n, key, order)
  local action = order.action
  if action == CONSUME then
    return consume(first, last, n) or refuse(first, last, n)
  elseif action == SETTLE then
    local _
    n, _, counters[key], ttls[key] = apply(counters[key], order, n)
    return n
  elseif action ~= PEEK then
    counters[key], ttls[key] = false, 0
  end
  return (apply(counters[key], order, n, true))
end

-- Runs a request again after an error, without the counters that cannot be read.
local function recover(first, last, n)
  local failed = n
  for from = first, last, 2 do
    local key, order = check_at(from)
    states = {}
    if not pcall(apply, counters[key], order, failed, true) then
      counters[key] = false
    end
    failed = failed + 2 + 3 * #order.rule
  end
  states = {}
  local ok = pcall(run, first, last, n, check_at(first))
  states = {}
  if not ok then
    for index = n + 1, failed do
      reply[index] = -1
    end
  end
  return failed
end

local n, first = 2, 1
for last = 1, #checks, 2 do
  local key, order = byte(checks, last, last + 1)
  if order < MORE then
    local ok, next_n = pcall(run, first, last, n, key, orders[order])
    n, first = ok and next_n or recover(first, last, n), last + 2
  end
end

-- Redis formats a number slowly, and most TTLs of a batch are the same.
local ttl_value, ttl_text
for key = 1, #KEYS do
  local ttl = ttls[key]
  if ttl and counters[key] then
    if ttl ~= ttl_value then
      ttl_value, ttl_text = ttl, string.format('%d', ttl < MIN_TTL and MIN_TTL or ttl < MAX_MS and ttl or MAX_MS)
    end
    redis.call('PSETEX', KEYS[key], ttl_text, counters[key])
  elseif ttl then
    redis.call('DEL', KEYS[key])
  end
end

return pack('<' .. string.rep('d', n), unpack(reply, 1, n))
