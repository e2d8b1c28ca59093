import { AsyncResource } from 'node:async_hooks';
import { ignore } from '../../util/maybe-promise.js';
import type { Binding } from '../../policy/binding.js';
import type { Admission } from '../request/admission.js';
import { checkFor, type PolicyCheck } from '../request/policy-check.js';
import type { Engine } from '../engine.js';
import { TrackedDecision } from '../request/tracked-decision.js';

/** Given to a queue in place of a decision, it lets the head leave. */
const LEAVE = new TrackedDecision([]);

export function isDropped({ checks }: TrackedDecision): boolean {
  return checks.some((check) => check.enforced && !check.fits && check.policy.events === 'drop');
}

/** The counter that an event has to wait for. Nothing if it has passed, or will not wait. */
export function awaitedKey(decision: TrackedDecision): string | undefined {
  const { allowed, reason, retryAfterMs, policy, checks } = decision;
  if (allowed || reason === 'denied' || retryAfterMs === Infinity || isDropped(decision))
    return undefined;
  return checks.find(({ entry }) => entry.name === policy)?.counter.key;
}

function lineOf(checks: readonly (PolicyCheck | undefined)[]): string {
  return JSON.stringify(checks.flatMap((check) => check?.counter.key ?? []));
}

/**
 * Lets refused events wait. Those with the same counters form a line, which keeps their order. Only
 * the first of a line joins the queue of the counter that refuses it, so that it holds up nobody who
 * has that counter to spare.
 */
export class EventQueues {
  /** How many wait in each line. */
  private readonly lines = new Map<string, number>();
  /** Resolves when every event so far has passed or has joined its line. */
  private placed: Promise<unknown> = Promise.resolve();

  constructor(private readonly engine: Engine) {}

  /**
   * Charges an event in its turn. Gives a refusal that it could wait out only if the queues are full.
   * @param onWait Called if it has to wait. Its signal ends the wait, which then rejects.
   */
  async charge(
    admission: Admission,
    bindings: readonly Binding[],
    onWait: () => AbortSignal,
  ): Promise<TrackedDecision> {
    let latest = LEAVE;
    // A queue calls from the context of another event, which the app's functions must not see.
    const attempt = AsyncResource.bind(
      async () => (latest = new TrackedDecision(await admission.charge(bindings, 'afterGuards'))),
    );
    const findLine = async (): Promise<string | undefined> => {
      const ahead = this.lines.size > 0 ? await this.lineAhead(admission, bindings) : undefined;
      if (ahead !== undefined) return ahead;
      return awaitedKey(await attempt()) === undefined ? undefined : lineOf(latest.checks);
    };
    const found = findLine();
    // An earlier event may still be waiting for the store's refusal, and must get in line first.
    const placed = (this.placed = Promise.allSettled([this.placed, found]).then(ignore));
    const line = await found;
    if (line === undefined) return latest;
    await placed;

    const signal = onWait();
    const join = (key: string, next: () => Promise<TrackedDecision>): Promise<TrackedDecision> =>
      this.engine.waitQueues.join({
        policy: bindings[0].entry.name,
        key,
        maxWaitMs: Infinity,
        signal,
        attempt: next,
        undo: () => this.engine.ledger.takeBack(admission.checks),
      });
    const asFirst = async (): Promise<TrackedDecision> => {
      for (let key = awaitedKey(await attempt()); key !== undefined; key = awaitedKey(latest)) {
        const left = await join(key, async () =>
          awaitedKey(await attempt()) === key ? latest : LEAVE,
        );
        if (left !== LEAVE && awaitedKey(latest) !== undefined) return left;
      }
      return LEAVE;
    };

    this.count(line, 1);
    try {
      return (await join(line, asFirst)) === LEAVE ? latest : await attempt();
    } finally {
      this.count(line, -1);
    }
  }

  private async lineAhead(
    { caller }: Admission,
    bindings: readonly Binding[],
  ): Promise<string | undefined> {
    // The attempt that follows deals with a function that fails.
    const checks = bindings.map(async (binding) => checkFor(binding, caller, this.engine));
    const line = lineOf(await Promise.all(checks.map((check) => check.catch(ignore))));
    return this.lines.has(line) ? line : undefined;
  }

  private count(line: string, change: number): void {
    const waiting = (this.lines.get(line) ?? 0) + change;
    if (waiting > 0) this.lines.set(line, waiting);
    else this.lines.delete(line);
  }
}
