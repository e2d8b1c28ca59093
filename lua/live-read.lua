-- Reads the live settings that changed after a version.
--
-- KEYS   1 settings (hash), 2 recently changed fields (list)
-- ARGV   1 the reader's history id, 2 its version
-- Reply  history id, version, then the fields and their values; without those two when the reader
--        is too far behind and has to read everything

local head = redis.call('HMGET', KEYS[1], '#history', '#version')
local history, version = head[1] or '', head[2] or '0'
local behind = version - ARGV[2]
if history == ARGV[1] and behind > 0 then
  local fields = redis.call('LRANGE', KEYS[2], 0, behind - 1)
  if #fields == behind then
    return { history, version, fields, redis.call('HMGET', KEYS[1], unpack(fields)) }
  end
end
return { history, version }
