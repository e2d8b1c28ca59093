-- Removes every trace of a caller from the live settings and the history. It follows live-head.lua.
--
-- ARGV   3 the text that marks the caller's entries in the history, then the fields of its overrides

-- unpack fails at 8,000 values.
for from = 4, #ARGV, 4000 do
  local fields = { unpack(ARGV, from, math.min(from + 3999, #ARGV)) }
  redis.call('HDEL', settings, unpack(fields))
  redis.call('HDEL', stamps, unpack(fields))
  redis.call('ZREM', expiries, unpack(fields))
  redis.call('ZREM', removals, unpack(fields))
end
if #ARGV > 3 then
  -- With a new version and no list of changes, every instance reads everything again.
  redis.call('DEL', changes)
  redis.call('HINCRBY', settings, '#version', 1)
end

local all, kept = redis.call('LRANGE', entries, 0, -1), {}
for index = #all, 1, -1 do
  if not string.find(all[index], ARGV[3], 1, true) then
    kept[#kept + 1] = all[index]
  end
end
if #kept < #all then
  redis.call('DEL', entries)
  for from = 1, #kept, 4000 do
    redis.call('LPUSH', entries, unpack(kept, from, math.min(from + 3999, #kept)))
  end
end
return 0
