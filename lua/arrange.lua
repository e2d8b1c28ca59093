-- Splits a counter into a plain one and its extras, and joins them again. Twin of
-- lib/stores/memory/arrange.ts. The extras are:
--
--   former      the live segments of limits that the rule does not have, left by another tier or an
--               earlier version of the policy
--   blocked_ms  the time left of a block, which is a pause if `paused` is set
--   now         the counter's own time, which is Redis's time plus the skew
--   [id]        the live segments from STREAK_ID to SHORT_RESET_ID
--
-- A counter gets a skew when the clock steps back behind its last change. Its own time then carries
-- on as if there had been no step.

-- A larger step back gets no skew. When the clock is corrected, the jump would refill quotas.
local MAX_SKEW = 60000
local MAX_FORMER_LIMITS = 32

-- A rule's counter before its first hit.
local function blank(rule, generation)
  microseconds = microseconds + 1
  local counter = pack(GENERATION, generation or microseconds % 65536)
  for _, limit in ipairs(rule) do
    counter = counter .. pack(HEADER, limit.id, 0, 0, 0, 0)
  end
  return counter
end

local function is_plain(counter, rule)
  local from = FIRST_SEGMENT_AT
  for position = 1, #rule do
    if from > #counter then
      return false
    end
    local id, _, time, _, size, data_from = unpack_at(HEADER, counter, from)
    if id ~= rule[position].id or time > now + CLOCK_JITTER then
      return false
    end
    from = data_from + size
  end
  return from == #counter + 1
end

local function segments_of(counter)
  local segments, from = {}, FIRST_SEGMENT_AT
  repeat
    local segment = {}
    segment.id, segment.expires_at, segment.time, segment.count, segment.data, from = unpack_at(SEGMENT, counter, from)
    segments[#segments + 1] = segment
  until from > #counter
  return segments
end

local function packed(segment)
  return pack(HEADER, segment.id, segment.expires_at, segment.time, segment.count, #segment.data) .. segment.data
end

-- Returns the skew, and whether it has just grown.
local function skew_of(segments)
  local stored, ahead, latest_expiry = 0, 0, 0
  for _, segment in ipairs(segments) do
    latest_expiry = math.max(latest_expiry, segment.expires_at)
    if segment.id == SKEW_ID then
      stored = segment.count
    elseif segment.id < FIRST_CUSTOM_ID and segment.time - now <= MAX_SKEW then
      ahead = math.max(ahead, segment.time - now)
    end
  end
  if ahead > stored + CLOCK_JITTER then
    return ahead, true
  end
  return latest_expiry > now and stored or 0, false
end

local function is_later(one, other)
  return one.time > other.time or one.time == other.time and one.id < other.id
end

-- Returns the plain counter and the extras.
local function take_apart(counter, rule)
  counter = counter or blank(rule)
  local extras = { now = now, blocked_ms = 0, paused = false }
  if is_plain(counter, rule) then
    return counter, extras
  end

  local segments, own, former = segments_of(counter), {}, {}
  local skew, skew_grew = skew_of(segments)
  extras.now, extras.skew_grew, extras.former = now + skew, skew_grew, former
  for _, limit in ipairs(rule) do
    own[limit.id] = { id = limit.id, expires_at = 0, time = 0, count = 0, data = '' }
  end
  for _, segment in ipairs(segments) do
    if segment.expires_at > extras.now then
      if segment.id == BLOCK_ID then
        extras.blocked_ms, extras.paused = segment.expires_at - extras.now, segment.count > 0
      elseif segment.id <= SHORT_RESET_ID then
        extras[segment.id] = segment
      elseif own[segment.id] then
        own[segment.id] = segment
      else
        former[#former + 1] = segment
      end
    end
  end
  table.sort(former, is_later)

  local plain = { sub(counter, 1, FIRST_SEGMENT_AT - 1) }
  for position, limit in ipairs(rule) do
    local segment = with_usage_carried(limit.without_credits or limit, own[limit.id], former, extras.now, extras[SHORT_RESET_ID])
    plain[position + 1] = packed(segment)
  end
  return table.concat(plain), extras
end

-- Appends the extras to `updated`, which `apply` has made from `plain`. Returns the TTL and the counter.
local function put_together(plain, extras, ttl, updated)
  if not extras.former and extras.blocked_ms == 0 and not extras[STREAK_ID] and not extras[TRIAL_ID] then
    return ttl, updated
  end
  local parts = { updated or sub(plain, 1, FIRST_SEGMENT_AT - 1) }
  for index, other in ipairs(extras.former or {}) do
    if index <= MAX_FORMER_LIMITS then
      parts[#parts + 1], ttl = packed(other), math.max(ttl, other.expires_at - extras.now)
    end
  end
  if extras.blocked_ms > 0 then
    parts[#parts + 1] = pack(HEADER, BLOCK_ID, extras.now + extras.blocked_ms, 0, extras.paused and 1 or 0, 0)
    ttl = math.max(ttl, extras.blocked_ms)
  end
  for id = STREAK_ID, SHORT_RESET_ID do
    local segment = extras[id]
    if segment and segment.expires_at > extras.now then
      parts[#parts + 1], ttl = packed(segment), math.max(ttl, segment.expires_at - extras.now)
    end
  end
  if not updated and #parts == 1 then
    return 0, false
  elseif extras.now > now then
    parts[#parts + 1] = pack(HEADER, SKEW_ID, 0, 0, extras.now - now, 0)
  end
  -- The TTL includes the skew. Otherwise a window could start a second time on Redis's clock.
  return ttl + extras.now - now, table.concat(parts)
end
