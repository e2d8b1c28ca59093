import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable, Module, type ArgumentsHost } from '@nestjs/common';
import type { Engine } from '../../limiter/engine.js';
import type { Admission, AdmissionParts } from '../../limiter/request/admission.js';
import type { TrackedDecision } from '../../limiter/request/tracked-decision.js';
import { awaitedKey, EventQueues, isDropped } from '../../limiter/waiting/event-queues.js';
import { EventGivenBack, RefusedEventError } from '../refusal.js';
import type { Route } from '../routes/route.js';
import { ENGINE } from '../tokens.js';
import type { Delivery } from './delivery.js';
import { EventRun, runIn, type Listener } from './event-run.js';
import { kafkaDelivery } from './kafka.js';
import { rabbitDelivery } from './rabbitmq.js';
import { ShutdownQueue } from './shutdown-queue.js';

/** Without this pause, a broker and a full queue would pass an event back and forth at full speed. */
const FULL_PAUSE_MS = 1000;
/** Beyond this, a TCP sender is held back, so that its events do not fill the wait queues. */
const ROOMY_BACKLOG = 40_000;
const SHUTDOWN_MS = 5000;
const SHUTDOWN_POLL_MS = 10;
const NO_HOOKS =
  'Events are waiting in memory, and a SIGTERM would lose them. Call app.enableShutdownHooks().';

type Parts = AdmissionParts & Pick<Engine, 'waitQueues' | 'log'>;

/** TCP, Redis, NATS and MQTT cannot deliver a message again, and need no acknowledgement. */
export function deliveryOf(context: unknown): Delivery {
  const known = Object(context);
  return kafkaDelivery(known) ?? rabbitDelivery(known) ?? {};
}

export function isEvent({ kind }: Route, host: ArgumentsHost): boolean {
  return kind === 'event' || runIn(host.getArgs()) !== undefined;
}

function whyRefused(decision: TrackedDecision): string {
  if (awaitedKey(decision) !== undefined) return 'too many calls are waiting';
  if (isDropped(decision)) return "the policy has events: 'drop'";
  if (decision.reason === 'invalid') return 'the field that names its caller is not valid';
  return decision.reason === 'denied' ? 'its caller is denied' : 'it costs more than the quota';
}

/** Decides the messages that have no reply. Their senders cannot retry, so refused ones wait here. */
@Injectable()
export class EventGate {
  private readonly shutdownQueue = new ShutdownQueue();
  private readonly queues = new EventQueues(this.parts);
  private readonly waits = new Set<AbortController>();
  private readonly shutdown = new Error('A rate-limited event was left to the next consumer.');
  private undecided = 0;
  private closing: Promise<void> | undefined;

  constructor(@Inject(ENGINE) private readonly parts: Parts) {}

  /**
   * Calls one handler of an event for its server.
   * @param release Stops the event counting toward the unfinished messages of its TCP connection.
   */
  call(handler: Listener, args: unknown[], release?: () => void): Promise<unknown> {
    const run = runIn(args);
    if (run) return run.addSibling(handler(...args), this.parts.warn);
    // Waiting events would stall the connection, and Nest discards its backlog if it closes.
    if (this.undecided < ROOMY_BACKLOG || this.closing) release?.();
    return new EventRun(handler, args).answer();
  }

  /** Resolves when the handler may run. */
  async pass(admission: Admission, route: Route, host: ArgumentsHost): Promise<boolean> {
    const delivery = deliveryOf(host.switchToRpc().getContext());
    this.undecided++;
    try {
      const decision = await this.wait(admission, route, delivery);
      if (decision instanceof AbortSignal) {
        await this.giveBack(delivery, decision.reason);
        const warning = `An event for ${route.place} runs past its limit, or it would be lost.`;
        this.parts.warn(warning, 'late event');
        const run = runIn(host.getArgs());
        if (run) await this.shutdownQueue.turnOf(run);
        return true;
      }
      const queuesAreFull = awaitedKey(decision) !== undefined;
      if (queuesAreFull && delivery.giveBack) {
        await sleep(FULL_PAUSE_MS);
        await this.giveBack(delivery, new Error('Too many rate-limited calls are waiting.'));
      }
      if (admission.report(decision.checks).allowed) return true;
      throw this.refuse(decision, route, delivery);
    } finally {
      this.undecided--;
    }
  }

  /** Ends every wait. Resolves when the events are back with their broker, or have run. */
  close(): Promise<void> {
    return (this.closing ??= this.drain());
  }

  onModuleDestroy(): Promise<void> {
    return this.close();
  }

  /** Resolves to the decision, or to the aborted signal if the wait was interrupted. */
  private async wait(
    admission: Admission,
    { bindings }: Route,
    delivery: Delivery,
  ): Promise<TrackedDecision | AbortSignal> {
    const wait = new AbortController();
    let stopKeeping: (() => void) | undefined;
    try {
      return await this.queues.charge(admission, bindings, () => {
        this.waits.add(wait);
        stopKeeping = delivery.keep?.((cause) => wait.abort(cause));
        if (this.closing) wait.abort(this.shutdown);
        else if (!stopKeeping && process.listenerCount('SIGTERM') === 0)
          this.parts.warn(NO_HOOKS, NO_HOOKS);
        return wait.signal;
      });
    } catch (error) {
      if (wait.signal.aborted) return wait.signal;
      throw error;
    } finally {
      stopKeeping?.();
      this.waits.delete(wait);
    }
  }

  /** Throws if the broker takes the event back, so that its handler does not run. */
  private async giveBack(delivery: Delivery, cause: unknown): Promise<void> {
    const taken = await delivery.giveBack?.(this.closing !== undefined, cause).catch((failure) => {
      throw new EventGivenBack(failure);
    });
    if (taken) throw new EventGivenBack();
  }

  private refuse(decision: TrackedDecision, { place }: Route, { position }: Delivery): Error {
    const dropped = isDropped(decision);
    const verb = dropped ? 'dropped' : 'rejected';
    const where = position ? `${place} (${position})` : place;
    const cause = whyRefused(decision);
    const message = `'${decision.policy}' ${verb} an event for ${where}: ${cause}.`;
    this.parts.warn(message, `${place}: ${cause}`);
    return new RefusedEventError(decision, message, dropped);
  }

  private async drain(): Promise<void> {
    const { shutdownQueue: queue } = this;
    for (const wait of this.waits) wait.abort(this.shutdown);
    const deadline = performance.now() + SHUTDOWN_MS;
    while (this.undecided + queue.size > 0 && performance.now() < deadline)
      await sleep(SHUTDOWN_POLL_MS);
    queue.startAll();
    if (queue.size === 0) return;
    this.parts.log.warn(`${queue.size} events are still running as the app shuts down.`);
    await sleep(SHUTDOWN_POLL_MS);
  }
}

/** Nest 11 and later destroy this module first, so waiting events run while the app's providers work. */
@Module({ providers: [EventGate], exports: [EventGate] })
export class EventGateModule {}
