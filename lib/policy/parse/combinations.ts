// Options that are each valid, and cannot stand in one policy.
import { mistake } from '../../util/errors.js';
import type { Limit } from '../../model/limit.js';
import type { PolicyOptions } from '../policy-options.js';
import { canSync } from './sync.js';

interface Parsed {
  readonly count: NonNullable<PolicyOptions['count']>;
  readonly resetOnSuccess: boolean;
  readonly holdsSlots: boolean;
  readonly blockMs: number;
}

export function checkCounting(
  { count, resetOnSuccess, holdsSlots }: Parsed,
  options: PolicyOptions,
  place: string,
): void {
  if (resetOnSuccess && (count !== 'failures' || holdsSlots)) {
    throw mistake(
      `${place}.resetOnSuccess`,
      options.resetOnSuccess,
      "it needs count: 'failures', and a policy without { concurrent }.",
    );
  }
  if (options.failed && count === 'all')
    throw mistake(`${place}.failed`, options.failed, "it needs count: 'failures' or 'successes'.");
}

export function checkLease(
  { count, holdsSlots, blockMs }: Parsed,
  { lease }: PolicyOptions,
  place: string,
): void {
  if (!holdsSlots && blockMs === 0 && count === 'all') return;
  throw mistake(
    `${place}.lease`,
    lease,
    'it cannot be combined with { concurrent }, block or count. Move those to a policy of their own.',
  );
}

export function checkSync(
  { count, blockMs }: Parsed,
  { sync }: PolicyOptions,
  place: string,
  lists: (readonly Limit[] | 'deny')[],
  hasLease: boolean,
): void {
  if (hasLease) throw mistake(`${place}.sync`, sync, 'it cannot be combined with lease. Keep one.');
  const fits = lists.every((limits) => limits === 'deny' || limits.every(canSync));
  if (fits && blockMs === 0 && count === 'all') return;
  throw mistake(
    `${place}.sync`,
    sync,
    "it cannot be combined with { concurrent }, block, count or an app's own algorithm. Move those to a policy of their own.",
  );
}
