import { EventEmitter } from 'node:events';
import type { StoreFault, StoreStatus } from '../../../model/fleet.js';
import { diagnose } from '../connection/diagnosis.js';
import type { RedisLink } from '../link.js';
import { Action, AlgorithmFailure, type Operation } from './operation.js';

const UP: StoreStatus = { store: 'redis', state: 'up' };
/** A policy whose decisions fail for only some callers must not flap between down and up. */
const CALM_MS = 5000;
/** A policy that is no longer used must not keep the store down for ever. */
const FORGET_MS = 300_000;

interface PolicyFailure {
  readonly cause: string;
  readonly at: number;
  /** Whether probes miss this fault, so that only the policy's own decisions can show its end. */
  readonly escapesProbes: boolean;
}

/**
 * The store is down while a breaker is open, or a policy's decisions fail although probes pass.
 * `recovered` is emitted when Redis, or a shard of it, can be used again.
 */
export class StoreHealth extends EventEmitter<{ recovered: [] }> {
  status = UP;
  isClosed = false;
  /** When a connection last ended or came back, by `performance.now()`. A failover may have lost data then. */
  lostTouchAt = 0;
  /** The latest failure of each policy that has failed lately. */
  readonly failures = new Map<string, PolicyFailure>();
  private probePassedAt = 0;
  private readonly announced = new Set<StoreFault>();

  /** @param outage Returns the failure of an open breaker, if there is one. */
  constructor(
    private readonly link: RedisLink,
    private readonly outage: () => Error | undefined,
  ) {
    super();
  }

  announceRecovery(): void {
    this.lostTouchAt = performance.now();
    this.emit('recovered');
    if (!this.outage()) this.link.observer.reconnected();
  }

  probed(passed: boolean): void {
    // A failed probe explains the failed decisions, and a later probe will show when that is over.
    if (passed) this.probePassedAt = performance.now();
    else this.failures.clear();
    this.update();
  }

  /** Notes which policies' decisions have failed in these operations, and which have succeeded. */
  observe(operations: readonly Operation[]): void {
    const now = performance.now();
    for (const { action, checks, failure } of operations) {
      if (action !== Action.consume) continue;
      for (const { rule } of checks) {
        const earlier = this.failures.get(rule.policy);
        if (failure) {
          const isRepeat = !!earlier && (earlier.escapesProbes || earlier.at < this.probePassedAt);
          const escapesProbes = isRepeat || failure instanceof AlgorithmFailure;
          this.failures.set(rule.policy, { cause: failure.message, at: now, escapesProbes });
        } else if (earlier && now - earlier.at >= CALM_MS) this.failures.delete(rule.policy);
      }
    }
    this.update();
  }

  update(): void {
    if (this.isClosed) return;
    for (const [policy, { at }] of this.failures)
      if (performance.now() - at > FORGET_MS) this.failures.delete(policy);
    const lasting = [...this.failures.values()].find(({ escapesProbes }) => escapesProbes);
    const cause = this.outage()?.message ?? lasting?.cause;
    if (cause !== undefined) return this.setDown(cause);
    if (this.status === UP) return;
    this.status = UP;
    this.announced.clear();
    this.link.log.log(`${this.link.connection.description} is back. Limits are shared again.`);
    this.link.observer.statusChanged(UP);
  }

  /** Each kind of fault is announced once in an outage. */
  private setDown(cause: string): void {
    const { fault, fix } = diagnose(cause);
    if (fault === this.status.fault) return;
    this.status = { store: 'redis', state: 'down', cause, fault, fix };
    if (this.announced.has(fault)) return;
    this.announced.add(fault);
    this.link.log.warn(
      `${this.link.connection.description} is unavailable (${cause}). Each policy follows its outage mode. ${fix}`,
    );
    this.link.observer.statusChanged(this.status);
  }
}
