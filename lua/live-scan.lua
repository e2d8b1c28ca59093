-- Reads one page of the live settings, or of their removals. It follows live-head.lua.
--
-- ARGV   3 'settings' or 'removals', 4 cursor, 5 page size
-- Reply  state, the head's stamp, the next cursor, and JSON of [fields, values, stamps]

local function scan(hash, other)
  local cursor, flat = unpack(redis.call('HSCAN', hash, ARGV[4], 'COUNT', ARGV[5]))
  local fields, values = {}, {}
  for index = 1, #flat / 2 do
    fields[index], values[index] = flat[2 * index - 1], flat[2 * index]
  end
  return cursor, fields, values, valuesIn(other, fields)
end

local cursor, fields, values, fieldStamps = '0', {}, {}, {}
if ARGV[3] == 'settings' then
  cursor, fields, values, fieldStamps = scan(settings, stamps)
elseif redis.call('ZCOUNT', removals, '-inf', '+inf') > 0 then
  local following, stamped, allStamps, allValues = scan(stamps, settings)
  cursor = following
  for index, field in ipairs(stamped) do
    if not allValues[index] then
      local count = #fields + 1
      fields[count], values[count], fieldStamps[count] = field, false, allStamps[index]
    end
  end
end
return { state, digits(head.stamp), cursor, cjson.encode({ fields, values, fieldStamps }) }
