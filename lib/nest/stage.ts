import type { RequestFunction } from '../policy/policy-options.js';
import type { Route, Use } from './routes/route.js';

/**
 * When a policy is decided, for a handler that has guards of the app's.
 * - `'before'` them, so that it counts what they reject.
 * - `'after'` them, so that it knows who is calling.
 * - `'both'`: charged before, and moved afterwards if the caller turns out to be another.
 * - `'whenKnown'`: before, unless its `skip` or `cost` reads something that a guard has yet to set.
 */
export type Stage = 'before' | 'after' | 'both' | 'whenKnown';

export function stageOf({ entry, cost }: Use, { transport }: Route): Stage {
  const policy = entry.current;
  // Only HTTP tells us when a guard rejects, which is what frees a slot or refunds a failure.
  if (transport !== 'http' && (policy.holdsSlots || policy.count === 'successes')) return 'after';

  const byAddress = !policy.hasTiers && policy.by.every((key) => key === 'ip' || key === 'country');
  const reads = [policy.skip, cost ?? policy.cost].filter(
    (value): value is RequestFunction<unknown> => typeof value === 'function',
  );
  if (byAddress && reads.length === 0) return 'before';
  // A guard may be what checks the password, so a failure has to be paid for by then.
  if (policy.count === 'failures') return 'both';
  // What a function reads through the execution context cannot be watched.
  return byAddress && transport === 'http' && reads.every((read) => read.length <= 1)
    ? 'whenKnown'
    : 'after';
}

/** Stands in for a request, and notices a look at anything that is not on it yet. */
export class RequestWatch {
  readonly request: object;
  missedSomething = false;

  constructor(request: object) {
    this.request = new Proxy(request, {
      get: (target, property) => {
        const value: unknown = Reflect.get(target, property);
        // A guard may also replace the user, or leave its findings in the objects behind these.
        if (
          value === undefined ||
          value === null ||
          ['user', 'raw', 'res'].includes(property as string)
        )
          this.missedSomething = true;
        return value;
      },
      has: (target, property) => {
        this.missedSomething ||= !Reflect.has(target, property);
        return Reflect.has(target, property);
      },
    });
  }
}
