-- How a counter is laid out: its generation, then a segment for each limit. A segment is an id, an
-- expiry time, and the algorithm's state, which is a time, a count and a text led by its size.

local FIRST_HEADER, HEADER = '<I2I6I6I6I6I2', '<I6I6I6I6I2'
local FIRST_SEGMENT, SEGMENT = '<I2I6I6I6I6I2c0', '<I6I6I6I6I2c0'
-- The first segment's expiry time, time and count, and how far into a counter they start.
local PATCH, PATCH_OFFSET = '<I6I6I6', '8'
local BLOCK_ID = 0

-- A rule's counter before its first hit. The rule keeps it, since many of a batch may be new.
local function blank(rule)
  -- The generation tells this counter from the one that stood under its key before a reset.
  microseconds = microseconds + 1
  local counter = pack(FIRST_SEGMENT, microseconds % 65536, rule[1].id, 0, 0, 0, 0, '')
  for position = 2, #rule do
    counter = counter .. pack(SEGMENT, rule[position].id, 0, 0, 0, 0, '')
  end
  rule.blank = counter
  return counter
end

-- For a counter that holds other segments than the rule's. Gives a counter of the rule's alone, and
-- what is to be kept beside them: the live segments of other limits, their TTL, and any block.
local function arrange(counter, rule)
  local segments, expiries, from = {}, {}, 3
  repeat
    local id, expires_at, _, _, _, next_from = unpack_at(SEGMENT, counter, from)
    if expires_at > now then
      segments[id], expiries[id] = sub(counter, from, next_from - 1), expires_at
    end
    from = next_from
  until from > #counter

  local own, kept = {}, { segments = '', ttl = 0, blocked_ms = (expiries[BLOCK_ID] or now) - now }
  segments[BLOCK_ID] = nil
  for position, limit in ipairs(rule) do
    own[position], segments[limit.id] = segments[limit.id] or false, nil
  end
  for position, limit in ipairs(rule) do
    -- The longest of the shorter windows under an algorithm holds usage that falls in this one too.
    local best_id = limit.id - limit.window
    for id in pairs(segments) do
      best_id = id > best_id and id < limit.id and id or best_id
    end
    local state = sub(segments[best_id] or pack(SEGMENT, 0, 0, 0, 0, 0, ''), 7)
    own[position] = own[position] or pack('<I6', limit.id) .. state
  end
  for id, segment in pairs(segments) do
    kept.segments, kept.ttl = kept.segments .. segment, math.max(kept.ttl, expiries[id] - now)
  end
  return sub(counter, 1, 2) .. table.concat(own), kept
end
