import type { Identity } from '../model/identity.js';

/** The priorities that can be shed, in the order in which they are served. */
export const SHED_PRIORITIES = ['high', 'normal', 'low'] as const;
export const PRIORITIES = ['critical', ...SHED_PRIORITIES] as const;

/** Under overload, `'critical'` is never shed. Then come `'high'`, `'normal'` and `'low'`. */
export type Priority = (typeof PRIORITIES)[number];
export type ShedPriority = (typeof SHED_PRIORITIES)[number];

/** What decides a request's place in the queue. */
export interface Rank {
  readonly priority: Priority;
  readonly caller: Identity;
}
