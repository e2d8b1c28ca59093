-- Reads the clock, and stops a batch whose sender has given up on it. See driver.lua.

local time = redis.call('TIME')
local microseconds = tonumber(time[2])
local redis_now = time[1] * 1000 + (microseconds - microseconds % 1000) / 1000

local batch = cjson.decode(ARGV[1])
if redis_now > batch[1] then
  return pack('<d', redis_now)
end
local now = batch[2] or redis_now
local reply = { redis_now, now, 0, 0, 0, 0, 0, 0 }

-- Tells a counter from the one that stood under its key before a reset.
local function new_generation()
  microseconds = microseconds + 1
  return microseconds % 65536
end
