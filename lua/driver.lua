-- Decides a batch of requests, each all or nothing, with the answers they would get one by one.
--
-- KEYS     the counters of the batch, each once
-- ARGV[1]  JSON: [deadline, test clock or false, rules, amounts]
--            rule:    [block ms, then each limit: algorithm, id, quota, window, burst, slots, slice, kind]
--            amount:  a cost, or to settle { amount, slots, and the charge's at, cost, generation }
-- ARGV[2]  five bytes for each check: key index, rule index, amount index, action, times repeated
-- Reply    packed doubles: Redis's time, the time used, then an answer for each check
--            passed:   generation; then for each limit: remaining, reset
--            in full:  generation + IN_FULL, block ms; then for each limit: wait, remaining, reset
--            failed:   FAILED, once for the whole request
--          A repeated check has one answer if all of its repeats pass. Otherwise it has ONE_BY_ONE,
--          then an answer for each. Past the deadline, the reply is Redis's time alone.

-- CONTINUE is a CONSUME whose request goes on with the next check. Action 3 only peeks.
local CONSUME, CONTINUE, SETTLE, RESET = 1, 2, 4, 5
local FAILED, ONE_BY_ONE = -1, -2

for index = 1, #rules do
  local sent = rules[index]
  local rule = { block = sent[1] }
  rules[index] = rule
  for from = 2, #sent, 8 do
    local name, id, quota, window, burst, slots, slice, kind = unpack(sent, from, from + 7)
    rule[(from + 6) / 8] = {
      id = id, quota = quota, window = window, burst = burst, slots = slots, slice = slice,
      monthly = kind == 'monthly', concurrent = kind == 'concurrent', decide = algorithm(name),
    }
  end
end

-- A key of another type reads as absent, and is overwritten.
local counters = redis.call('MGET', unpack(KEYS))
local ttls = {}
local checks, byte = ARGV[2], string.byte
-- The next byte of `checks` to read, and the last index of `reply` written.
local from, n = 1, 2

-- Charges the checks of a request from `at` on. Their counters change only if none has to wait.
local function consume(at, last)
  local key, rule, amount, action = byte(checks, at, at + 3)
  local next_at, wait, counter, ttl = at + 5, nil, nil, nil
  last, wait, counter, ttl = apply(counters[key], rules[rule], amounts[amount], 1, last)
  if wait > 0 then
    return nil
  elseif action == CONTINUE then
    last, next_at = consume(next_at, last)
  end
  if last then
    counters[key], ttls[key] = counter, ttl
  end
  return last, next_at
end

-- Gives a refused request's figures as they stand, and starts the blocks that it has earned.
local function refuse(at, last)
  repeat
    local key, rule, amount, action = byte(checks, at, at + 3)
    local counter, block, head, wait = counters[key], rules[rule].block, last, nil
    last, wait = apply(counter, rules[rule], amounts[amount], 1, last, nil, true)
    if block > 0 and wait > 0 and wait < NEVER and reply[head + 2] == 0 and counter then
      local generation, kept = arrange(counter, {})
      counters[key] = generation .. kept.segments .. pack(SEGMENT, BLOCK_ID, now + block, 0, 0, 0, '')
      ttls[key], reply[head + 2] = math.max(kept.ttl, block), block
    end
    at = at + 5
  until action ~= CONTINUE
  return last, at
end

-- Runs the requests from `from` on. After an error, `from` is the one that raised it.
local function run()
  while from < #checks do
    local key, rule, amount, action, times = byte(checks, from, from + 4)
    local cost, next_from = amounts[amount], from + 5
    local last, wait, counter, ttl
    if action == CONSUME then
      last, wait, counter, ttl = apply(counters[key], rules[rule], cost * times, times, n)
      if wait == 0 then
        counters[key], ttls[key] = counter, ttl
      elseif times == 1 then
        last = refuse(from, n)
      else
        last, reply[n + 1] = n + 1, ONE_BY_ONE
        for _ = 1, times do
          local passed
          passed, wait, counter, ttl = apply(counters[key], rules[rule], cost, 1, last)
          if wait == 0 then
            counters[key], ttls[key] = counter, ttl
          end
          last = wait == 0 and passed or refuse(from, last)
        end
      end
    elseif action == CONTINUE then
      last, next_from = consume(from, n)
      if not last then
        last, next_from = refuse(from, n)
      end
    elseif action == SETTLE then
      local taken = amounts[amount]
      last, wait, counters[key], ttls[key] = apply(counters[key], rules[rule], taken.amount, taken.slots, n, taken)
    else
      if action == RESET then
        counters[key], ttls[key] = false, 0
      end
      last = apply(counters[key], rules[rule], cost, 1, n, nil, true)
    end
    n, from = last, next_from
  end
end

local retried
while not pcall(run) do
  -- Counters that cannot be read start afresh. If that does not help, the request fails alone.
  local at = from
  repeat
    local key, rule, _, action = byte(checks, at, at + 3)
    at = at + 5
    if not pcall(apply, counters[key], rules[rule], 0, 0, n, nil, true) then
      counters[key] = false
    end
  until action ~= CONTINUE
  if retried == from then
    reply[n + 1], n, from = FAILED, n + 1, at
  else
    retried = from
  end
end

-- A test clock may stand still while Redis's own runs out the TTL.
local min_ttl, call, keys = test_time and 10000 or 1, redis.call, KEYS
-- Redis formats a number slowly, and most TTLs of a batch are the same.
local ttl_value, ttl_text
for key = 1, #keys do
  local counter, ttl = counters[key], ttls[key]
  if counter and ttl then
    if ttl ~= ttl_value then
      ttl_value, ttl_text = ttl, string.format('%d', ttl < min_ttl and min_ttl or ttl < MAX_MS and ttl or MAX_MS)
    end
    call('PSETEX', keys[key], ttl_text, counter)
  elseif ttl then
    call('DEL', keys[key])
  end
end

return pack('<' .. string.rep('d', n), unpack(reply, 1, n))
