-- Decides a batch of requests, each all or nothing, with the answers they would get one by one.
--
-- KEYS     the counters of the batch, each once
-- ARGV[1]  packed, with a byte for each count and index and a double for every other number:
--            the deadline, a test clock's time or -1, the count of rules, the count of amounts
--            each rule:    block ms, the count of limits
--            each limit:   algorithm, id, quota, window, burst, slots, slice, a byte for its kind
--            the amounts:  costs; a settlement has its cost and slots, then the charge's time, cost
--                          and generation
--            each check:   key index, rule index, amount index, action, times repeated
-- Reply    packed doubles: Redis's time, the time used, then an answer for each check but a reset
--            the generation; then for each limit: remaining, reset
--            WITH_WAITS added to the generation: each limit's wait comes before its other figures
--            WITH_BLOCK added to the generation: the block's ms come last
--            FAILED, once for the whole request
--          A repeated check has one answer if all of its repeats pass. Otherwise it has ONE_BY_ONE,
--          then an answer for each. Past the deadline, the reply is Redis's time alone.
--
-- A batch with one key and no rules is a probe. decision-script.ts lists the files of the script,
-- of which lone-check.lua may have answered already.

-- CONTINUE is a CONSUME whose request goes on with the next check.
local CONSUME, CONTINUE, PEEK, SETTLE = 1, 2, 3, 4
local CHECK_SIZE = 5
local FAILED, ONE_BY_ONE = -1, -2

-- A key of another type reads as absent, and is overwritten.
local keys = KEYS
local counters = call('MGET', unpack(keys))
-- For write.lua: the TTL of each counter that has changed, and the patch if only that has.
local ttls, patches = { false }, { false }
-- The last index of `reply` written. `from` is the next byte of `batch` to read.
local n = 2
-- A patch leaves `counters` as it was, so it will do only if no key has a second check.
local may_patch = #batch - from + 1 == #keys * CHECK_SIZE

-- Charges the checks of a request from `at` on. Their counters change only if none has to wait.
local function consume(at, last)
  local key, rule, amount, action = byte(batch, at, at + 3)
  local next_at, counter, ttl = at + CHECK_SIZE, nil, nil
  last, counter, ttl = apply(counters[key], rules[rule], amounts[amount], 1, last)
  if last and action == CONTINUE then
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
    local key, rule, amount, action = byte(batch, at, at + 3)
    local counter, block, head, wait = counters[key], rules[rule].block, last + 1, 0
    last = apply(counter, rules[rule], amounts[amount], 1, last, false, nil, true)
    if block > 0 and counter and reply[head] < WITH_BLOCK then
      for index = head + 1, last, 3 do
        wait = math.max(wait, reply[index])
      end
    end
    if wait > 0 and wait < NEVER then
      local generation, kept = arrange(counter, {})
      counters[key] = generation .. kept.segments .. pack(SEGMENT, BLOCK_ID, now + block, 0, 0, 0, '')
      ttls[key] = math.max(kept.ttl, block)
      reply[head], reply[last + 1], last = reply[head] + WITH_BLOCK, block, last + 1
    end
    at = at + CHECK_SIZE
  until action ~= CONTINUE
  return last, at
end

-- Runs the requests from `from` on. After an error, `from` is the one that raised it.
local function run()
  local batch, counters, ttls, patches, at, size = batch, counters, ttls, patches, from, #batch
  while at < size do
    local key, rule, amount, action, times = byte(batch, at, at + 4)
    if action == CONSUME then
      local last, counter, ttl, patch = apply(counters[key], rules[rule], amounts[amount] * times, times, n, may_patch)
      if patch then
        patches[key], ttls[key] = patch, ttl
      elseif last then
        counters[key], ttls[key] = counter, ttl
      elseif times == 1 then
        last = refuse(at, n)
      else
        last, reply[n + 1] = n + 1, ONE_BY_ONE
        for _ = 1, times do
          last = consume(at, last) or refuse(at, last)
        end
      end
      n = last
    elseif action == CONTINUE then
      local last, next_at = consume(at, n)
      if not last then
        last, next_at = refuse(at, n)
      end
      n, at = last, next_at - CHECK_SIZE
    elseif action == PEEK then
      n = apply(counters[key], rules[rule], amounts[amount], 1, n, false, nil, true)
    elseif action == SETTLE then
      local cost, slots, charged_at, charged, generation = unpack(amounts, amount, amount + 4)
      if not counters[key] or unpack_at('<I2', counters[key]) ~= generation then
        -- The counter was reset since, so it holds nothing to give back.
        cost, slots = math.max(0, cost), math.max(0, slots)
      end
      local taken = { at = charged_at, cost = charged }
      n, counters[key], ttls[key] = apply(counters[key], rules[rule], cost, slots, n, false, taken)
    else
      counters[key], ttls[key] = false, 0
      -- The next counter under this key needs another generation.
      for _, each in ipairs(rules) do
        each.blank = false
      end
    end
    at = at + CHECK_SIZE
    from = at
  end
end

local retried
while not pcall(run) do
  -- Counters that cannot be read start afresh. If that does not help, the request fails alone.
  local at = from
  repeat
    local key, rule, _, action = byte(batch, at, at + 3)
    at = at + CHECK_SIZE
    if not pcall(apply, counters[key], rules[rule], 0, 0, n, false, nil, true) then
      counters[key] = false
    end
  until action ~= CONTINUE
  if retried == from then
    reply[n + 1], n, from = FAILED, n + 1, at
  else
    retried = from
  end
end

if rule_count == 0 then
  -- Redis answers PING when it is full or read-only, or when its ACL refuses one of these.
  call('PSETEX', keys[1], 1000, '')
  call('SETRANGE', keys[1], 0, 'probe')
  call('PEXPIRE', keys[1], 1000)
  call('DEL', keys[1])
end
return write(counters, ttls, patches, n)
