-- Writes or removes one live setting: a policy's changes, or one caller's override.
--
-- KEYS   1 settings (hash), 2 recently changed fields (list), 3 expiry times (sorted set)
-- ARGV   1 deadline, 2 field, 3 value or '' to remove, 4 the value expected ('' none, '*' any),
--        5 expiry time or 0, 6 the present time, 7 an id for a new history, 8 most settings,
--        9 most recent changes kept
-- Reply  'ok', 'late', 'conflict' or 'full'

local settings, changes, expiries = KEYS[1], KEYS[2], KEYS[3]
local field, value, expected = ARGV[2], ARGV[3], ARGV[4]

local time = redis.call('TIME')
if time[1] * 1000 + time[2] / 1000 > tonumber(ARGV[1]) then
  return 'late'
end
local current = redis.call('HGET', settings, field)
if expected ~= '*' and expected ~= (current or '') then
  return 'conflict'
end

local function write(name, text)
  if text == '' then
    redis.call('HDEL', settings, name)
  else
    redis.call('HSET', settings, name, text)
  end
  redis.call('ZREM', expiries, name)
  redis.call('LPUSH', changes, name)
  redis.call('HINCRBY', settings, '#version', 1)
end

redis.call('HSETNX', settings, '#history', ARGV[7])
for _, expired in ipairs(redis.call('ZRANGEBYSCORE', expiries, 0, ARGV[6], 'LIMIT', 0, 32)) do
  write(expired, '')
end
if value ~= '' and not current and redis.call('HLEN', settings) - 2 >= tonumber(ARGV[8]) then
  return 'full'
end
write(field, value)
if ARGV[5] ~= '0' then
  redis.call('ZADD', expiries, ARGV[5], field)
end
redis.call('LTRIM', changes, 0, ARGV[9] - 1)
return 'ok'
