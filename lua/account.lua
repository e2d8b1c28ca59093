-- A counter's account: its credits, debt and past usage, which outlive its limits and a reset.
-- Twin of lib/stores/memory/account.ts.
--
-- This file and those up to books.lua are built by `load_books()`, only when quick-account.lua is not enough.
-- It returns the table `books`. One account is open at a time, with its fields in `account`.
--
-- Replication can lose a charge, and its refund must not create credits. So each charge gets a stamp,
-- one higher than the last. A sender that has lost touch with Redis since, as in any failover, jumps
-- to the present time and leaves a gap. A stamp in a gap, or above the last, is that of a lost charge.

-- How long an account outlives its credits.
local ACCOUNT_MS = 3024000000
local MAX_GAPS, MAX_LOTS = 8, 64

local books = {}
local account = {
  expires_at = 0, stamp = 0, gaps = '', reset_at = 0, used = 0, used_until = 0, lots = '', expired_lots = '',
  rows = '', keep = 0, rows_until = 0, archived_until = 0, debt = false,
}
books.account = account

-- The position of the first lot that is still valid at `at`, or else `stop`.
local function first_live(lots, start, stop, at)
  while start < stop and unpack_at(LOT, lots, start) <= at do
    start = start + LOT_SIZE
  end
  return start
end
books.first_live = first_live

-- Opens the account of a counter in any layout, with the lots that are valid at `at`. Returns the
-- counter's generation, and its other segments. Damaged bytes count among those.
function books.take(counter, at)
  account.expires_at, account.stamp, account.gaps, account.reset_at, account.used, account.used_until = 0, 0, '', 0, 0, 0
  account.lots, account.expired_lots, account.rows, account.archived_until, account.debt = '', '', '', 0, false
  if not counter or #counter < FIRST_SEGMENT_AT then
    return nil, ''
  end
  local others, from = '', FIRST_SEGMENT_AT
  while from + HEADER_SIZE - 1 <= #counter do
    local id, expires_at, time, count, size, start = unpack_at(HEADER, counter, from)
    local stop = start + size
    if stop - 1 > #counter then
      break
    elseif id == CREDITS_ID and size % LOT_SIZE == 0 then
      local live = first_live(counter, start, stop, at)
      local kept = first_live(counter, math.max(start, live - MAX_LOTS * LOT_SIZE), live, now - LOT_GRACE_MS)
      account.lots, account.expired_lots = sub(counter, live, stop - 1), sub(counter, kept, live - 1)
    elseif id == ACCOUNT_ID and size % GAP_SIZE == ACCOUNT_SIZE % GAP_SIZE then
      account.stamp, account.used_until, account.reset_at = unpack_at(ACCOUNT, counter, start)
      account.expires_at, account.gaps = expires_at, sub(counter, start + ACCOUNT_SIZE, stop - 1)
      account.used = account.used_until > now and count or 0
    elseif id == USAGE_ID and size % ROW_SIZE == 0 and size > ROW_SIZE and counter:byte(start) % 2 < counter:byte(start + ROW_SIZE) % 2 then
      account.rows, account.keep, account.rows_until, account.archived_until = sub(counter, start, stop - 1), count, expires_at, time
    elseif id == DEBT_ID and size == DEBT_SIZE then
      local debt = { expires_at = count }
      debt.lasting, debt.overrun, debt.unsure, debt.at, debt.repaid, debt.repaid_expires_at = unpack_at(DEBT, counter, start)
      account.debt = expires_at > now and debt
    else
      others = others .. sub(counter, from, stop - 1)
    end
    from = stop
  end
  return unpack_at(GENERATION, counter), others .. sub(counter, from)
end

-- Joins the open account and a counter's other segments. Returns the TTL and the counter, which is false
-- if it is empty. Money and past usage get no TTL, because a volatile eviction policy drops only keys with one.
local function put(ttl, generation, segments)
  local lots, rows, debt, expires_at = account.expired_lots .. account.lots, account.rows, account.debt, account.expires_at
  if debt then
    local data = pack(DEBT, debt.lasting, debt.overrun, debt.unsure, debt.at, debt.repaid, debt.repaid_expires_at)
    local ends_at = debt.lasting > 0 and NEVER_EXPIRES or debt.expires_at
    segments = segments .. pack(SEGMENT, DEBT_ID, ends_at, 0, debt.expires_at, DEBT_SIZE, data)
    ttl = debt.lasting > 0 and NEVER or math.max(ttl, ends_at - now)
  end
  local credits, usage = '', ''
  if lots ~= '' then
    credits = pack(HEADER, CREDITS_ID, unpack_at(LOT, lots, #lots - LOT_SIZE + 1), 0, 0, #lots)
    ttl, expires_at = NEVER, now + ACCOUNT_MS
  end
  if rows ~= '' then
    usage = pack(HEADER, USAGE_ID, account.rows_until, account.archived_until, account.keep, #rows)
    ttl, expires_at = NEVER, now + ACCOUNT_MS
  end
  if account.used > 0 and account.used_until > expires_at then
    expires_at = account.used_until
  end
  if expires_at <= now then
    return ttl, segments ~= '' and pack(GENERATION, generation) .. segments
  end
  local gaps = account.gaps
  local head = pack(
    FIRST_ACCOUNT, generation, ACCOUNT_ID, expires_at, 0, account.used, ACCOUNT_SIZE + #gaps,
    account.stamp, account.used_until, account.reset_at
  )
  return ttl > expires_at - now and ttl or expires_at - now, head .. gaps .. usage .. rows .. credits .. lots .. segments
end
books.put = put

-- Keeps the gaps that are longest for their age, since a failover's lasts seconds and a reservation minutes.
local function add_gap(from, to)
  local gaps, least, least_at = account.gaps, NEVER, 1
  if #gaps >= MAX_GAPS * GAP_SIZE then
    for start = 1, #gaps, GAP_SIZE do
      local first, last = unpack_at(GAP, gaps, start)
      local worth = to - last > DAY * 1000 and 0 or (last - first) / (to - last + 1)
      if worth < least then
        least, least_at = worth, start
      end
    end
    gaps = sub(gaps, 1, least_at - 1) .. sub(gaps, least_at + GAP_SIZE)
  end
  account.gaps = gaps .. pack(GAP, from, to)
end

function books.next_stamp()
  local last = account.stamp
  account.stamp, account.expires_at = last + 1, now + ACCOUNT_MS
  if last < lost_touch_at * 1000 then
    account.stamp = math.max(last + 1, clock[1] * 1000000 + clock[2], lost_touch_at * 1000)
    add_gap(last, account.stamp)
  end
end

-- Adds a stamp to the answer at `answer_at`: a new one for a charge, or else the latest.
local function stamp(answer_at, is_charge)
  if is_charge then
    books.next_stamp()
  end
  replied = replied + 1
  reply[answer_at], reply[replied] = reply[answer_at] + WITH_STAMP, account.stamp
end
books.stamp = stamp

function books.has_charge(charge_stamp)
  for start = 1, #account.gaps, GAP_SIZE do
    local first, last = unpack_at(GAP, account.gaps, start)
    if first < charge_stamp and charge_stamp < last then
      return false
    end
  end
  return charge_stamp <= account.stamp
end
