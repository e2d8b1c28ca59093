-- Writes the record and the changed counters, and returns the reply. No earlier file writes them, because
-- Redis does not roll back a script that fails.

local RECORD_TTL = '86400000'

-- The ACL of 0.2 lacks SET, and decisions have to go on under it. `grant` then rejects if Redis would evict.
local write_without_ttl = credits and function(key, value)
  if redis.pcall('SET', key, value).err then
    call('PSETEX', key, string.format('%d', MAX_MS), value)
  end
end

local archives = books and books.file()
local is_empty = checks_end < checks_at
local packed_reply = pack('<' .. string.rep('d', replied), unpack(reply, 1, replied))
if batch_number == 0 and is_empty then
  -- The probe writes, because PING succeeds even if Redis is full or read-only, or its ACL refuses these.
  call('PSETEX', keys[1], 1000, '')
  call('DEL', keys[1])
elseif batch_number > 0 and (ttls[1] or next(ttls, 1) or is_empty or resent == 1) then
  -- The record goes first, so a Redis that refuses writes fails before any counter has changed.
  -- A batch that changes nothing needs no record, unless an earlier copy of it may still arrive.
  call('PSETEX', keys[key_count], RECORD_TTL, packed_reply)
end

-- A test clock may stand still while Redis's own clock expires the key.
local min_ttl = test_time < 0 and 1 or 10000
-- Redis formats a number slowly, and most TTLs of a batch are the same.
local ttl_value, ttl_text
for index = 1, key_count do
  local ttl, counter = ttls[index], counters[index]
  if ttl == NEVER then
    write_without_ttl(keys[index], counter)
  elseif ttl and counter then
    if ttl ~= ttl_value then
      ttl_value, ttl_text = ttl, string.format('%d', ttl < min_ttl and min_ttl or ttl < MAX_MS and ttl or MAX_MS)
    end
    call('PSETEX', keys[index], ttl_text, counter)
  elseif ttl then
    call('DEL', keys[index])
  end
end
if archives then
  for key, archive in pairs(archives) do
    if archive then
      write_without_ttl(key, archive)
    else
      call('DEL', key)
    end
  end
end
return packed_reply
