-- Adds one instance's counts to an hour's usage histogram.
--
-- KEYS   the histogram, a hash
-- ARGV   its TTL, a field and a value to set if that field is new, then pairs of a field and an increment

redis.call('HSETNX', KEYS[1], ARGV[2], ARGV[3])
redis.call('PEXPIRE', KEYS[1], ARGV[1])
for index = 4, #ARGV, 2 do
  redis.call('HINCRBY', KEYS[1], ARGV[index], ARGV[index + 1])
end
