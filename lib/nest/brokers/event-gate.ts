import { setTimeout as sleep } from 'node:timers/promises';
import type { ExecutionContext } from '@nestjs/common';
import type { Admission } from '../../limiter/request/admission.js';
import type { Engine } from '../../limiter/engine.js';
import { awaitedKey, EventQueues, isDropped } from '../../limiter/waiting/event-queues.js';
import type { TrackedDecision } from '../../limiter/request/tracked-decision.js';
import { occasionalWarning } from '../../util/log.js';
import { EventGivenBack, RefusedEventError } from '../refusal.js';
import type { Route } from '../routes/route.js';
import { deliveryIn } from './deliveries.js';
import type { Delivery } from './delivery.js';
import { LastEvents, messageIn } from './last-events.js';

/** Without it, a broker and a full queue would pass an event back and forth at full speed. */
const FULL_PAUSE_MS = 1000;
const SHUTDOWN_MS = 5000;
const SHUTDOWN_POLL_MS = 10;

export function isEvent({ kind }: Route, context: ExecutionContext): boolean {
  return kind === 'event' || (kind === 'rpc' && deliveryIn(context).isEvent);
}

/** Decides the messages that have no reply. Their senders cannot try again, so they wait here. */
export class EventGate {
  readonly last = new LastEvents();
  private readonly queues: EventQueues;
  private readonly waits = new Set<AbortController>();
  private readonly warn: Record<'dropped' | 'rejected' | 'late', (message: string) => void>;
  private undecided = 0;
  private closing: Promise<void> | undefined;
  private readonly shutdown = new Error('A rate-limited event was left to the next consumer.');

  constructor(private readonly engine: Engine) {
    this.queues = new EventQueues(engine);
    const [dropped, rejected, late] = [1, 2, 3].map(() => occasionalWarning(engine.log));
    this.warn = { dropped, rejected, late };
  }

  /** Resolves when the handler may run. */
  async pass(admission: Admission, route: Route, context: ExecutionContext): Promise<boolean> {
    const delivery = deliveryIn(context);
    this.undecided++;
    try {
      const decision = await this.wait(admission, route, delivery);
      if (decision instanceof AbortSignal) {
        await this.giveBack(delivery, decision.reason);
        this.warn.late(`An event for ${route.place} runs past its limit, or it would be lost.`);
        await this.last.turnOf(messageIn(context.getArgs()));
        return true;
      }
      const full = awaitedKey(decision) !== undefined;
      if (full && delivery.giveBack) {
        await sleep(FULL_PAUSE_MS);
        await this.giveBack(delivery, new Error('Too many rate-limited calls are waiting.'));
      }
      if (admission.report(decision.checks).allowed) return true;
      throw this.refuse(decision, route, delivery, full);
    } finally {
      this.undecided--;
    }
  }

  /** Ends every wait. Resolves when the events are back with their broker, or have run. */
  close(): Promise<void> {
    return (this.closing ??= this.drain());
  }

  /** Gives the signal of a wait that was interrupted. */
  private async wait(
    admission: Admission,
    { bindings }: Route,
    delivery: Delivery,
  ): Promise<TrackedDecision | AbortSignal> {
    let wait: AbortController | undefined;
    let stopKeeping: (() => void) | undefined;
    try {
      return await this.queues.charge(admission, bindings, () => {
        wait = new AbortController();
        this.waits.add(wait);
        stopKeeping = delivery.keep?.((cause) => wait?.abort(cause));
        if (this.closing) wait.abort(this.shutdown);
        return wait.signal;
      });
    } catch (error) {
      if (wait?.signal.aborted) return wait.signal;
      throw error;
    } finally {
      stopKeeping?.();
      if (wait) this.waits.delete(wait);
    }
  }

  /** Returns only if the broker cannot take the event. */
  private async giveBack(delivery: Delivery, cause: unknown): Promise<void> {
    const taken = await delivery.giveBack?.(this.closing !== undefined, cause).catch((failure) => {
      throw new EventGivenBack(failure);
    });
    if (taken) throw new EventGivenBack();
  }

  private refuse(
    decision: TrackedDecision,
    { place }: Route,
    { position }: Delivery,
    full: boolean,
  ): Error {
    const dropped = isDropped(decision);
    const fate = dropped ? 'dropped' : 'rejected';
    let cause =
      decision.reason === 'denied' ? 'its caller is denied' : 'it costs more than the quota';
    if (dropped) cause = "the policy has events: 'drop'";
    if (full) cause = 'too many calls are waiting';
    const where = position ? ` (${position})` : '';
    const message = `'${decision.policy}' ${fate} an event for ${place}${where}: ${cause}.`;
    this.warn[fate](message);
    return new RefusedEventError(decision, message, dropped);
  }

  private async drain(): Promise<void> {
    for (const wait of this.waits) wait.abort(this.shutdown);
    const deadline = performance.now() + SHUTDOWN_MS;
    while (this.undecided + this.last.size > 0 && performance.now() < deadline)
      await sleep(SHUTDOWN_POLL_MS);
    this.last.startAll();
    if (this.last.size === 0) return;
    this.engine.log.warn(`${this.last.size} events are still running as the app shuts down.`);
    await sleep(SHUTDOWN_POLL_MS);
  }
}
