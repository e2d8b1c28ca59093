-- Under light traffic, most batches are one charge that fits. It is answered here, before the
-- driver's tables and closures are built. Anything else, an error too, is left to the driver.
-- driver.lua has the layout of a check, and its constants.

if #batch - from + 1 == CHECK_SIZE then
  local action, times = byte(batch, from + 3, from + 4)
  if action == CONSUME then
    local stored = redis.pcall('GET', KEYS[1])
    local n, may_patch = 2, true
    local ok, last, counter, ttl, patch = pcall(apply, stored, rules[1], amounts[1] * times, times, n, may_patch)
    if ok and last then
      return write({ counter }, { ttl }, { patch }, last)
    end
  end
end
