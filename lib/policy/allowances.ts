// The options `lease` and `sync`, which let an instance admit requests without asking Redis.
import { isBuiltInRate } from '../algorithms/algorithm-catalog.js';
import type { Lease, Limit, Sync } from '../model/limit.js';

const MAX_DEFAULT_LEASE_SIZE = 100_000;
const MAX_DEFAULT_LEASE_MS = 1000;

/** By default a lease is at most 1% of the quota, and lasts at most a tenth of the window. */
export function leaseFor(
  limits: readonly Limit[],
  { size, ttl }: { size?: number; ttl?: number },
): Lease | undefined {
  if (limits.some((limit) => limit.concurrent)) return undefined;
  const sizes = limits.map(({ burst }) => Math.max(2, Math.floor(burst / 100)));
  const ttls = limits.map(({ window }) => Math.ceil(window / 10));
  return {
    size: size ?? Math.min(MAX_DEFAULT_LEASE_SIZE, ...sizes),
    ttlMs: ttl ?? Math.min(MAX_DEFAULT_LEASE_MS, ...ttls),
  };
}

/** Limits that are too small to leave a margin are decided exactly, in Redis. */
export function syncFor(
  limits: readonly Limit[],
  { every, overshoot }: { every: number; overshoot: number },
): Sync | undefined {
  const margin = Math.floor(overshoot * Math.min(...limits.map(({ burst }) => burst)));
  return margin > 0 && limits.every(isBuiltInRate) ? { everyMs: every, margin } : undefined;
}
