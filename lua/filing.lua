-- Keeps counters with past usage small, findable and finite, though they have no TTL.
--
-- After the record, KEYS has two sorted sets of this hash tag, and then an archive for each such counter.
--   callers    the counters with past usage, for reports
--   expiries   the keys without a TTL, by when lib/stores/redis/books.ts has to look at them again
--   archive    the caller's name with its size, then its final rows, oldest first
--
-- A batch has none of these while its hash slot moves. Its sender then tidies the counter later.

local callers_key, expiries_key = keys[key_count + 1], keys[key_count + 2]
local indexed, expiring, archives = {}, {}, {}

local function member_of(key)
  return sub(keys[key], #callers_key - #'~callers' + 1)
end

local function expire_at(key, time)
  expiring[#expiring + 1], expiring[#expiring + 2] = string.format('%d', time), member_of(key)
end

-- Lists a key that has no TTL, and returns true if it could. Without `time`, that is when something in the open account expires.
function books.list_expiry(key, time)
  local lots = account.expired_lots .. account.lots
  if not time and account.rows ~= '' then
    time = account.rows_until
  elseif not time and lots ~= '' then
    time = unpack_at(LOT, lots, #lots - LOT_SIZE + 1) + LOT_GRACE_MS
  end
  if callers_key and time and time < NEVER_EXPIRES then
    expire_at(key, time)
    return true
  end
end

local function name_of(key)
  local from = names_at
  while from < #batch do
    local index, name
    index, name, from = unpack_at('<BI2c0', batch, from)
    if index == key then
      return name
    end
  end
end

-- Removes the final rows but the latest, and returns them packed.
local function take_final(kind, rows)
  local final = ''
  while #rows > 1 and rows[1].finish + DAY <= now do
    account.archived_until = math.max(account.archived_until, rows[1].finish)
    final = final .. sub(packed_row(kind, table.remove(rows, 1)), 1, FILED_ROW_SIZE)
  end
  return final
end

-- Moves the open account's final rows to the archive, and drops the oldest that have expired there.
local function archive(key, name)
  local days, periods = unpack_rows()
  local final = take_final(DAY_ROW, days) .. take_final(PERIOD_ROW, periods)
  if final == '' and not name then
    return
  end
  pack_rows(days, periods)
  local archive_key = keys[key] .. '~past'
  local stored = (archives[archive_key] or call('MGET', archive_key)[1] or '\0\0') .. final
  local from = 3 + unpack_at('<I2', stored)
  name = name or sub(stored, 3, from - 1)
  while from + FILED_ROW_SIZE - 1 <= #stored and select(3, unpack_at('<BI6I6', stored, from)) + account.keep <= now do
    from = from + FILED_ROW_SIZE
  end
  archives[archive_key] = pack('<I2', #name) .. name .. sub(stored, from)
end

-- Drops all of the open account's past usage if it has expired, and has the rest filed.
function books.tidy(key)
  if not callers_key then
    return
  elseif account.rows ~= '' and account.rows_until > now then
    unfiled[key] = true
    return
  end
  account.rows, account.archived_until, archives[keys[key] .. '~past'] = '', 0, false
  call('ZREM', callers_key, member_of(key))
  call('ZREM', expiries_key, member_of(key))
  books.list_expiry(key)
end

local function file(key)
  local counter, name = counters[key], name_of(key)
  local _, _, _, _, _, size, from = unpack_at(FIRST_HEADER, counter)
  local id, rows_until, _, _, rows_size = unpack_at(HEADER, counter, from + size)
  if id ~= USAGE_ID then
    return
  end
  indexed[#indexed + 1], indexed[#indexed + 2] = '0', member_of(key)
  expire_at(key, rows_until)
  if name or rows_size > 2 * ROW_SIZE then
    local generation, segments = books.take(counter, 0)
    archive(key, name)
    ttls[key], counters[key] = put(0, generation, segments)
  end
end

-- Files the changed counters that have a new row, and writes the sorted sets. That can be repeated, so it
-- comes before the record. Returns the archives to write, with false for one to delete.
function books.file()
  for key in pairs(callers_key and unfiled or {}) do
    if ttls[key] then
      -- A damaged archive must not fail the batch.
      pcall(file, key)
    end
  end
  if #indexed > 0 then
    call('ZADD', callers_key, unpack(indexed))
  end
  if #expiring > 0 then
    call('ZADD', expiries_key, unpack(expiring))
  end
  return archives
end
