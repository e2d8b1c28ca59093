import { AsyncResource } from 'node:async_hooks';
import type { Binding } from '../../policy/binding.js';
import { ignore } from '../../util/maybe-promise.js';
import type { Engine } from '../engine.js';
import type { Admission } from '../request/admission.js';
import type { PolicyCheck } from '../request/policy-check.js';
import type { TrackedDecision } from '../request/tracked-decision.js';
import { isFinal } from './wait-queues.js';

type Parts = Pick<Engine, 'checkFactory' | 'ledger' | 'waitQueues'>;

export function isDropped({ checks }: TrackedDecision): boolean {
  return checks.some((check) => check.enforced && !check.fits && check.policy.events === 'drop');
}

/** The key of the counter that an event has to wait for, unless it has passed or will never pass. */
export function awaitedKey(decision: TrackedDecision): string | undefined {
  if (isFinal(decision) || isDropped(decision)) return undefined;
  return decision.checks.find(({ entry }) => entry.name === decision.policy)?.counter.key;
}

function isDecided(decision: TrackedDecision): boolean {
  return awaitedKey(decision) === undefined;
}

function lineOf(checks: readonly (PolicyCheck | undefined)[]): string {
  return JSON.stringify(checks.flatMap((check) => check?.counter.key ?? []));
}

/**
 * Makes a broker's refused events wait, in the same queues as `acquire`. Events with the same set of
 * counters form a line, which keeps them in order. Only the first in a line also joins the queue of
 * the counter that refuses it, so an event never holds up a caller who shares just one of its counters.
 */
export class EventQueues {
  private waiting = 0;
  /** Resolves when every event so far has passed or has joined its line. */
  private placed: Promise<unknown> = Promise.resolve();

  constructor(private readonly parts: Parts) {}

  /**
   * Waits until the event can be charged. It gives a temporary refusal only if the queues are full.
   * @param onWait Called if the event has to wait. Its signal aborts the wait, which then rejects.
   */
  async charge(
    admission: Admission,
    bindings: readonly Binding[],
    onWait: () => AbortSignal,
  ): Promise<TrackedDecision> {
    let latest!: TrackedDecision;
    // A queue retries in another event's async context, which the app's functions must not see.
    const attempt = AsyncResource.bind(
      async () => (latest = await admission.tryCharge(bindings, 'afterGuards')),
    );
    const findLine = async (): Promise<string | undefined> => {
      const ahead = this.waiting > 0 ? await this.existingLine(admission, bindings) : undefined;
      if (ahead !== undefined) return ahead;
      return isDecided(await attempt()) ? undefined : lineOf(latest.checks);
    };

    const found = findLine();
    // An earlier event may still be waiting for the store's refusal, and must join its line first.
    const placed = Promise.allSettled([this.placed, found]).then(ignore);
    this.placed = placed;
    const line = await found;
    if (line === undefined) return latest;
    await placed;

    const signal = onWait();
    const { waitQueues, ledger } = this.parts;
    const wait = { maxWaitMs: Infinity, signal, undo: () => ledger.refund(admission.checks) };
    // The first in line waits for one counter after another, until none refuses.
    const waitAsFirst = async (): Promise<TrackedDecision> => {
      for (let key = awaitedKey(await attempt()); key !== undefined; key = awaitedKey(latest)) {
        const endsWith = (decision: TrackedDecision): boolean => awaitedKey(decision) !== key;
        await waitQueues.join(key, { ...wait, attempt, endsWith });
        // The queues are full, or closed.
        if (!endsWith(latest)) break;
      }
      return latest;
    };

    this.waiting++;
    const decision = await waitQueues
      .join(line, { ...wait, attempt: waitAsFirst, endsWith: isDecided })
      .finally(() => this.waiting--);
    return decision && isDecided(decision) ? decision : attempt();
  }

  private async existingLine(
    { caller }: Admission,
    bindings: readonly Binding[],
  ): Promise<string | undefined> {
    // An error of the app's functions is ignored here, since the attempt will meet it again.
    const checks = bindings.map(async (binding) => this.parts.checkFactory.create(binding, caller));
    const line = lineOf(await Promise.all(checks.map((check) => check.catch(ignore))));
    return this.parts.waitQueues.has(line) ? line : undefined;
  }
}
