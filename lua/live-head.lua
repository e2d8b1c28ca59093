-- The common start of live-sync.lua and live-scan.lua. It reads the head, which is the '#' fields of
-- the settings, and finds out whether Redis has lost data. docs/stored-format.md describes the keys.
--
-- KEYS   1 settings, 2 changes, 3 expiries, 4 stamps, 5 removals, 6 marks, 7 history
-- ARGV   1 the head's stamp as the instance last saw it, 2 the version that it has read, or -1

local settings, changes, expiries, stamps, removals, marks, entries = unpack(KEYS)
local seenStamp, seenVersion = tonumber(ARGV[1]), tonumber(ARGV[2])

local headFields = { '#history', '#version', '#stamp', '#stamped', '#forgotten', '#restoring' }
local stored = redis.call('HMGET', settings, unpack(headFields))
local head = {
  history = stored[1] or '',
  version = tonumber(stored[2]) or 0,
  stamp = tonumber(stored[3]) or 0,
  stamped = tonumber(stored[4]) or 0,
  forgotten = tonumber(stored[5]) or 0,
  restoring = tonumber(stored[6]) or 0,
}

-- Lua's own way of printing a number keeps only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

-- Whether the head has ever had this stamp, as far back as the marks go.
local function passedThrough(stamp)
  if stamp == 0 or stamp >= head.stamp then
    return stamp <= head.stamp
  end
  local wanted = digits(stamp)
  for _, mark in ipairs(redis.call('LRANGE', marks, 0, -1)) do
    if mark == wanted then
      return true
    end
  end
  return false
end

-- 'kept'   Redis has everything that the instance has seen.
-- 'lost'   Redis may have lost data, so the instance should restore what is missing.
-- 'stale'  The instance has missed removals that are forgotten by now, and must restore nothing.
local state = 'kept'
if seenVersion > head.version or not passedThrough(seenStamp) then
  state = seenStamp < head.forgotten and 'stale' or 'lost'
end

-- HMGET for any number of fields. unpack fails at 8,000 values.
local function valuesIn(hash, fields)
  local values = {}
  for from = 1, #fields, 4000 do
    local part = redis.call('HMGET', hash, unpack(fields, from, math.min(from + 3999, #fields)))
    for index = 1, #part do
      values[from + index - 1] = part[index]
    end
  end
  return values
end
