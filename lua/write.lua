-- Stores what a batch has changed, and gives its reply, which ends at index `n`. Nothing is written
-- before this, since a script that fails is not rolled back.
--
-- Each list is in the order of KEYS. A counter that has changed has a TTL, or a patch, or both.

local function write(counters, ttls, patches, n)
  local keys, call = KEYS, call
  -- A test clock may stand still while Redis's own runs out the TTL.
  local min_ttl = test_time < 0 and 1 or 10000
  -- Redis formats a number slowly, and most TTLs of a batch are the same.
  local ttl_value, ttl_text
  for index = 1, #keys do
    local key, ttl, patch = keys[index], ttls[index], patches[index]
    if ttl and ttl ~= ttl_value then
      ttl_value, ttl_text = ttl, string.format('%d', ttl < min_ttl and min_ttl or ttl < MAX_MS and ttl or MAX_MS)
    end
    if patch then
      call('SETRANGE', key, PATCH_OFFSET, patch)
      if ttl then
        call('PEXPIRE', key, ttl_text)
      end
    elseif ttl and counters[index] then
      call('PSETEX', key, ttl_text, counters[index])
    elseif ttl then
      call('DEL', key)
    end
  end

  return pack('<' .. string.rep('d', n), unpack(reply, 1, n))
end
