-- Adds one instance's counts to an hour's usage histogram.
--
-- KEYS   the histogram, a hash
-- ARGV   its TTL, the time of the first decision, then pairs of a field and an increment

redis.call('HSETNX', KEYS[1], 'since', ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[1])
for index = 3, #ARGV, 2 do
  redis.call('HINCRBY', KEYS[1], ARGV[index], ARGV[index + 1])
end
