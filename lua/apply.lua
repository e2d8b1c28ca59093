-- Runs a cost through each limit of one counter, and adds the answer to the reply.
-- Twin of `decideAll` and `commit` in lib/stores/memory/draft.ts.
--
-- The counter has to be plain: any account in its usual layout, then one segment for each limit of the rule, in
-- order, and no other. Nearly all counters are. arrange.lua makes the others plain first, and takes
-- their account out. Only then is `key`, the index of the counter's key, left out.
--
-- Returns the TTL and the new counter, which is false if it is empty.
-- Returns nothing if a limit refuses, or if the counter is not plain.
local function apply(counter, rule, cost, slots, taken, at, key)
  local reply, answer_at, ttl, updated, own_rule = reply, replied + 1, 0, false, false
  local generation, id, expires_at, time, count, size, from
  if counter then
    generation, id, expires_at, time, count, size, from = unpack_at(FIRST_HEADER, counter)
  else
    -- A new generation, so that a charge from before a reset is not refunded from this counter.
    microseconds = microseconds + 1
    generation, expires_at, from = microseconds % 65536, 0, 0
  end
  if id == ACCOUNT_ID or key and rule.keep then
    own_rule, updated = rule, ''
    rule, id, expires_at, time, count, size, from = (credits or load_credits()).open(counter, rule, taken, id, expires_at, count, size, from)
    if not rule then
      return
    end
    counter = id and counter
  end
  reply[answer_at] = generation

  local last, limit_count = answer_at, #rule
  for position = 1, limit_count do
    local limit, state, stop = rule[position], counter, 0
    if counter then
      if position > 1 then
        id, expires_at, time, count, size, from = unpack_at(HEADER, counter, from)
      end
      stop = from + size - 1
      if id ~= limit.id or position == limit_count and stop ~= #counter then
        return
      elseif time > now + CLOCK_JITTER and id < FIRST_CUSTOM_ID and key then
        -- A time in the future means that the clock stepped back. An app's algorithm may store any number there.
        return
      end
    end
    if expires_at <= at then
      state, id, time, count, size, expires_at = false, limit.id, 0, 0, 0, 0
    end

    local wait, remaining, reset, refill, data, time, count =
      limit.decide(state, at, limit, limit.concurrent and slots or cost, taken, time, count, from, size, expires_at)
    if wait > 0 and not taken then
      return
    end
    reply[last + 1], reply[last + 2], reply[last + 3], last = remaining, reset, refill, last + 3

    if reset > 0 then
      data = data or size == 0 and '' or sub(counter, from, stop)
      if updated then
        updated = updated .. pack(HEADER, id, at + reset, time, count, #data) .. data
      elseif #data < LONG_DATA then
        updated = pack(FIRST_SEGMENT, generation, id, at + reset, time, count, #data, data)
      else
        updated = pack(FIRST_HEADER, generation, id, at + reset, time, count, #data) .. data
      end
      ttl = reset > ttl and reset or ttl
    end
    from = stop + 1
  end
  replied = last
  if own_rule then
    return credits.close(key, own_rule, cost, at, answer_at, ttl, generation, updated)
  end
  return ttl, updated
end
