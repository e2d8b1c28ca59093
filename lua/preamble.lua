-- Reads the clock, and stops a batch whose sender has given up on it. See driver.lua.

local call, byte = redis.call, string.byte
local time = call('TIME')
local microseconds = time[2] + 0
local redis_now = time[1] * 1000 + (microseconds - microseconds % 1000) / 1000

local batch = ARGV[1]
local deadline, test_time, rule_count, amount_count, from = unpack_at('<ddBB', batch)
if redis_now > deadline then
  return pack('<d', redis_now)
end
local now = test_time < 0 and redis_now or test_time
local reply = { redis_now, now, 0, 0, 0, 0, 0, 0 }
