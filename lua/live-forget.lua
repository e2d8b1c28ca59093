-- Removes every trace of a caller from the live settings and the history. It follows live-head.lua.
--
-- ARGV   3 the text that marks the caller's entries in the history, then the fields of its overrides

local fields = { unpack(ARGV, 4) }
if #fields > 0 then
  redis.call('HDEL', settings, unpack(fields))
  redis.call('HDEL', stamps, unpack(fields))
  redis.call('ZREM', expiries, unpack(fields))
  redis.call('ZREM', removals, unpack(fields))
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
