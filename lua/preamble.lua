-- Reads the clock, and stops a batch whose sender has given up on it. See driver.lua.

local time = redis.call('TIME')
local microseconds = time[2] + 0
local redis_now = time[1] * 1000 + (microseconds - microseconds % 1000) / 1000

local deadline, test_time, rules, amounts = unpack(cjson.decode(ARGV[1]))
if redis_now > deadline then
  return pack('<d', redis_now)
end
local now = test_time or redis_now
local reply = { redis_now, now, 0, 0, 0, 0, 0, 0 }
