-- How a counter is laid out: its generation, then a segment for each limit. A segment is an id, an
-- expiry time, and the algorithm's state, which is a time, a count and a text led by its size.
--
-- A plain counter holds any live credits, a segment for each limit of its rule, in order, and nothing
-- else. Nearly all are plain. arrange.lua deals with the rest, which are mixed.

local GENERATION, FIRST_SEGMENT_AT = '<I2', 3
local HEADER, SEGMENT = '<I6I6I6I6I2', '<I6I6I6I6I2c0'
-- The same, with the generation before them.
local FIRST_HEADER, FIRST_SEGMENT = '<I2I6I6I6I6I2', '<I2I6I6I6I6I2c0'
-- `pack` copies a text byte by byte, so one of this size is quicker to join on.
local LONG_TEXT = 80
-- No small number, so that a search for its bytes rules out nearly every other counter.
local CREDITS_ID = 206360949
-- A state whose time is further ahead than this was written before the clock stepped back. An app's
-- own algorithm may mean anything by its time.
local CLOCK_JITTER, FIRST_CUSTOM_ID = 50, 2 ^ 40

-- Runs a cost through each limit of a counter, and adds the answer to the reply. Gives the TTL and
-- the new counter, which is false if it is empty. Gives nothing if a limit has to wait, or if the
-- counter is neither plain nor known to be `arranged`.
--
-- A text can be long and seldom changes, so it is not copied out. An algorithm gets the counter and
-- where its text lies, and gives a text back only if it has changed.
local function apply(counter, rule, cost, slots, taken, at, arranged)
  local reply, answer_at, ttl, updated, lots = reply, replied + 1, 0, false, false
  local generation, id, expires_at, time, count, size, from
  if counter then
    generation, id, expires_at, time, count, size, from = unpack_at(FIRST_HEADER, counter)
  else
    -- The generation tells this counter from the one that stood under its key before a reset.
    microseconds = microseconds + 1
    generation, expires_at, from = microseconds % 65536, 0, 0
  end
  if id == CREDITS_ID then
    lots = sub(counter, from, from + size - 1)
    if taken or unpack_at(LOT, lots) <= now then
      return
    end
    rule, updated = load_credits().open(lots, rule, '', 0), ''
    id, expires_at, time, count, size, from = unpack_at(HEADER, counter, from + size)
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
      elseif time > now + CLOCK_JITTER and id < FIRST_CUSTOM_ID and not arranged then
        return
      end
    end
    if expires_at <= at then
      state, id, time, count, size, expires_at = false, limit.id, 0, 0, 0, 0
    end

    local wait, remaining, reset, refill, text, time, count =
      limit.decide(state, at, limit, limit.concurrent and slots or cost, taken, time, count, from, size, expires_at)
    if wait > 0 and not taken then
      return
    end
    reply[last + 1], reply[last + 2], reply[last + 3], last = remaining, reset, refill, last + 3

    if reset > 0 then
      text = text or size == 0 and '' or sub(counter, from, stop)
      if updated then
        updated = updated .. pack(HEADER, id, at + reset, time, count, #text) .. text
      elseif #text < LONG_TEXT then
        updated = pack(FIRST_SEGMENT, generation, id, at + reset, time, count, #text, text)
      else
        updated = pack(FIRST_HEADER, generation, id, at + reset, time, count, #text) .. text
      end
      ttl = reset > ttl and reset or ttl
    end
    from = stop + 1
  end
  replied = last
  if lots then
    return loaded_credits.put(ttl, generation, loaded_credits.spend(lots, answer_at, true), updated)
  end
  return ttl, updated
end
