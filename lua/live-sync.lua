-- Writes a batch of live settings, then reads those that have changed since the instance last did.
-- It follows live-head.lua. Of two changes to one field, the one with the higher stamp holds.
--
-- ARGV   3 deadline, 4 the present time, 5 most settings, 6 most removals kept, 7 most recent changes
--        kept, 8 most history entries kept. Then for each write: field; value, or '' to remove; the
--        value expected ('' none, '*' any); expiry time or 0; its stamp if it is being restored, else
--        ''; its history entry or ''. No field comes twice.
-- Reply  'late' if the writes came after the deadline. Else: the state (see live-head.lua); the head's
--        stamp; the version; 'restoring' while any instance is, else ''; the stamp of the new writes;
--        JSON of the changed [fields, values, stamps], or '' if the instance has to read everything;
--        and then each write's result: 'ok', 'conflict' or 'full'.

local maxSettings, maxRemovals = tonumber(ARGV[5]), tonumber(ARGV[6])
local maxRecent, maxEntries = tonumber(ARGV[7]), tonumber(ARGV[8])
local firstWrite, writeSize = 9, 6
local restoringMicros = 1000000

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
if #ARGV >= firstWrite and now / 1000 > tonumber(ARGV[3]) then
  return 'late'
end

local function callWith(command, key, arguments)
  if #arguments > 0 then
    redis.call(command, key, unpack(arguments))
  end
end

local function addPair(list, first, second)
  local length = #list
  list[length + 1], list[length + 2] = first, second
end

-- After a failover, the clock may be behind the stamps that an instance has seen.
local function nextStamp()
  return math.max(now, head.stamp + 1, seenStamp + 1)
end

-- Saves the head, and adds its new stamp to the marks. If an instance's last seen stamp is not among them, Redis
-- may have lost data.
local function saveHead()
  local isFirst = head.stamp == 0
  head.stamp, head.stamped = nextStamp(), head.version
  if head.history == '' then
    head.history = digits(head.stamp)
  end
  local flat = { '#history', head.history }
  for index = 2, #headFields do
    addPair(flat, headFields[index], digits(head[headFields[index]:sub(2)]))
  end
  callWith('HSET', settings, flat)
  redis.call('LPUSH', marks, digits(head.stamp))
  redis.call('LTRIM', marks, 0, isFirst and 0 or maxRecent - 1)
end

local function forgetOldestRemovals()
  local excess = redis.call('ZCOUNT', removals, '-inf', '+inf') - maxRemovals
  if excess > 0 then
    local oldest = redis.call('ZRANGEBYSCORE', removals, '-inf', '+inf', 'LIMIT', 0, math.min(excess, 2000))
    head.forgotten = math.max(head.forgotten, tonumber(redis.call('HGET', stamps, oldest[#oldest])) or 0)
    callWith('HDEL', stamps, oldest)
    callWith('ZREM', removals, oldest)
  end
end

-- A write is { field, value or false, stamp, expiresAt }.
local function saveStamps(writes)
  local flat, present, removed = {}, {}, {}
  for _, write in ipairs(writes) do
    addPair(flat, write.field, write.stamp)
    if write.value then
      present[#present + 1] = write.field
    else
      addPair(removed, write.stamp, write.field)
    end
  end
  callWith('HSET', stamps, flat)
  callWith('ZREM', removals, present)
  callWith('ZADD', removals, removed)
  forgetOldestRemovals()
end

local function save(writes)
  if #writes == 0 then
    return
  end
  local fields, present, removed, expiring = {}, {}, {}, {}
  for index, write in ipairs(writes) do
    fields[index] = write.field
    if write.value then
      addPair(present, write.field, write.value)
    else
      removed[#removed + 1] = write.field
    end
    if write.expiresAt then
      addPair(expiring, write.expiresAt, write.field)
    end
  end
  saveStamps(writes)
  callWith('HSET', settings, present)
  callWith('HDEL', settings, removed)
  callWith('ZREM', expiries, fields)
  callWith('ZADD', expiries, expiring)
  callWith('LPUSH', changes, fields)
  redis.call('LTRIM', changes, 0, maxRecent - 1)
  head.version = head.version + #writes
  saveHead()
end

-- An expiry gets the lowest stamp possible, so that it cannot win over a change that is yet to be restored.
local function removeExpired(most)
  local fields = redis.call('ZRANGEBYSCORE', expiries, 0, ARGV[4], 'LIMIT', 0, most)
  local fieldStamps, writes = valuesIn(stamps, fields), {}
  for index, field in ipairs(fields) do
    writes[index] = { field = field, value = false, stamp = digits((tonumber(fieldStamps[index]) or 0) + 1) }
  end
  save(writes)
end

local function readWrites()
  local writes, fields = {}, {}
  for from = firstWrite, #ARGV, writeSize do
    local field, value, expected, expiresAt, stamp, entry = unpack(ARGV, from, from + writeSize - 1)
    fields[#fields + 1] = field
    writes[#fields] = {
      field = field,
      value = value ~= '' and value,
      expected = expected,
      expiresAt = expiresAt ~= '0' and expiresAt,
      stamp = stamp ~= '' and stamp,
      entry = entry ~= '' and entry,
    }
  end
  return writes, fields
end

-- A new write conflicts with an unexpected value. A restored one yields to a later or equal change.
local function conflicts(write, value, stamp)
  if not write.stamp then
    return write.expected ~= '*' and write.expected ~= (value or '')
  end
  local newerBy = tonumber(write.stamp) - (tonumber(stamp) or (value and 0 or -1))
  return newerBy < 0 or (newerBy == 0 and write.value == value)
end

local function saveEntries(writes)
  local texts = {}
  for _, write in ipairs(writes) do
    if write.entry and write.value ~= write.replaced then
      local isUnknown = write.expected == '*' and write.replaced
      texts[#texts + 1] = isUnknown and write.entry .. '\n' .. write.replaced or write.entry
    end
  end
  if #texts > 0 then
    redis.call('LPUSH', entries, unpack(texts))
    redis.call('LTRIM', entries, 0, maxEntries - 1)
  end
end

local function writeAll(writes, fields)
  removeExpired(32 + #writes)
  local values, fieldStamps = valuesIn(settings, fields), valuesIn(stamps, fields)
  local room = maxSettings - math.max(0, redis.call('HLEN', settings) - #headFields)
  local stamp, results, accepted = digits(nextStamp()), {}, {}
  for index, write in ipairs(writes) do
    local growth = (write.value and 1 or 0) - (values[index] and 1 or 0)
    if conflicts(write, values[index], fieldStamps[index]) then
      results[index] = 'conflict'
    elseif growth > 0 and room <= 0 then
      results[index] = 'full'
    else
      results[index], room = 'ok', room - growth
      write.stamp, write.replaced = write.stamp or stamp, values[index]
      accepted[#accepted + 1] = write
    end
  end
  -- A starting instance waits for the whole restore, even through batches that change nothing.
  if writes[1].stamp then
    head.restoring = now + restoringMicros
    redis.call('HSET', settings, '#restoring', digits(head.restoring))
  end
  saveEntries(accepted)
  save(accepted)
  return stamp, results
end

local function recentChanges()
  local behind = head.version - seenVersion
  if state ~= 'kept' or seenVersion < 0 or behind > maxRecent then
    return ''
  end
  local fields = behind > 0 and redis.call('LRANGE', changes, 0, behind - 1) or {}
  if #fields < behind then
    return ''
  end
  return cjson.encode({ fields, valuesIn(settings, fields), valuesIn(stamps, fields) })
end

if state == 'lost' then
  -- Saving changes '#stamp', so instances that poll will sync and detect the loss too.
  head.history = ''
  head.restoring = now + restoringMicros
  saveHead()
end
local stamp, results = '0', {}
if #ARGV >= firstWrite then
  stamp, results = writeAll(readWrites())
end
local restoring = head.restoring > now and 'restoring' or ''
return { state, digits(head.stamp), digits(head.version), restoring, stamp, recentChanges(), unpack(results) }
