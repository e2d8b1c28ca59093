-- Parts a mixed counter into a plain one and the rest. Twin of lib/stores/memory/arrange.ts.
--
-- The rest is a block, a lead, and the segments of limits that the rule does not have, which another
-- tier or an earlier state of the policy has left. A counter gets a lead when the clock steps back
-- behind its last change: from then on its own time runs that far ahead, as if there had been no step.

local BLOCK_ID, LEAD_ID = 0, 1
local MAX_LEAD, MAX_OTHERS = 60000, 32

-- A rule's counter before its first hit.
local function blank(rule)
  microseconds = microseconds + 1
  local counter = pack(GENERATION, microseconds % 65536)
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
    local id, _, time, _, size, text_from = unpack_at(HEADER, counter, from)
    if id ~= rule[position].id or time > now + CLOCK_JITTER then
      return false
    end
    from = text_from + size
  end
  return from == #counter + 1
end

local function segments_of(counter)
  local segments, from = {}, FIRST_SEGMENT_AT
  repeat
    local segment = {}
    segment.id, segment.expires_at, segment.time, segment.count, segment.text, from = unpack_at(SEGMENT, counter, from)
    segments[#segments + 1] = segment
  until from > #counter
  return segments
end

local function packed(segment)
  return pack(HEADER, segment.id, segment.expires_at, segment.time, segment.count, #segment.text) .. segment.text
end

-- Gives the lead, and whether it has just grown.
local function lead_of(segments)
  local stored, ahead, latest_expiry = 0, 0, 0
  for _, segment in ipairs(segments) do
    latest_expiry = math.max(latest_expiry, segment.expires_at)
    if segment.id == LEAD_ID then
      stored = segment.count
    elseif segment.id < FIRST_CUSTOM_ID and segment.time - now <= MAX_LEAD then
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

-- The rest has the counter's own time as `now`.
local function take_apart(counter, rule)
  counter = counter or blank(rule)
  local rest = { now = now, blocked_ms = 0, paused = false }
  if is_plain(counter, rule) then
    return counter, rest
  end

  local segments, own, others = segments_of(counter), {}, {}
  local lead, stepped = lead_of(segments)
  rest.now, rest.stepped, rest.others = now + lead, stepped, others
  for _, limit in ipairs(rule) do
    own[limit.id] = { id = limit.id, expires_at = 0, time = 0, count = 0, text = '' }
  end
  for _, segment in ipairs(segments) do
    if segment.expires_at > rest.now then
      if segment.id == BLOCK_ID then
        rest.blocked_ms, rest.paused = segment.expires_at - rest.now, segment.count > 0
      elseif own[segment.id] then
        own[segment.id] = segment
      else
        others[#others + 1] = segment
      end
    end
  end
  table.sort(others, is_later)

  local plain = { sub(counter, 1, FIRST_SEGMENT_AT - 1) }
  for position, limit in ipairs(rule) do
    plain[position + 1] = packed(with_usage_carried(limit.without_credits or limit, own[limit.id], others, rest.now))
  end
  return table.concat(plain), rest
end

-- Puts the rest back after what `apply` has made of `plain`. Gives the TTL and the counter.
local function put_together(plain, rest, ttl, updated)
  if not rest.others and rest.blocked_ms == 0 then
    return ttl, updated
  end
  local parts = { updated or sub(plain, 1, FIRST_SEGMENT_AT - 1) }
  for index, other in ipairs(rest.others or {}) do
    if index <= MAX_OTHERS then
      parts[#parts + 1], ttl = packed(other), math.max(ttl, other.expires_at - rest.now)
    end
  end
  if rest.blocked_ms > 0 then
    parts[#parts + 1] = pack(HEADER, BLOCK_ID, rest.now + rest.blocked_ms, 0, rest.paused and 1 or 0, 0)
    ttl = math.max(ttl, rest.blocked_ms)
  end
  if not updated and #parts == 1 then
    return 0, false
  elseif rest.now > now then
    parts[#parts + 1] = pack(HEADER, LEAD_ID, 0, 0, rest.now - now, 0)
  end
  -- The counter stays until Redis's clock has left its windows too, or it could start one of them again.
  return ttl + rest.now - now, table.concat(parts)
end
