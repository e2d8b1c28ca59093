-- Reads the batch's counters into `counters`. A batch that has run before returns its old reply.
--
-- The key after a numbered batch's counters is its record, which stores the reply and makes the batch
-- idempotent. A sender that has missed the reply asks for it with an empty batch of the same number.
-- If that arrives first, it takes the record, and the real batch can never run.

local keys = KEYS
-- In the order of KEYS. A key of another type reads as absent, and is overwritten.
local counters = call('MGET', unpack(keys, 1, key_count))
-- The new TTL of each counter that has changed. write.lua writes only those.
local ttls = { false }

local record = batch_number > 0 and counters[key_count]
local recorded_number = record and unpack_at('<d', record) or -1
if recorded_number >= batch_number then
  return recorded_number == batch_number and record or pack('<ddd', batch_number, redis_now, LATE)
end
