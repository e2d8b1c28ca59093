import type { StoreFault, StoreStatus } from '../../../model/fleet.js';
import type { Log } from '../../../util/log.js';
import { outsideRequests } from '../../../util/outside-requests.js';
import { diagnose } from '../connection/diagnosis.js';

const UP: StoreStatus = { store: 'redis', state: 'up' };
/** A policy whose decisions fail for some callers only must not flap between down and up. */
const CALM_MS = 5000;
/** A policy that is no longer used must not keep the store down for ever. */
const FORGET_MS = 300_000;

/** The latest failure of a policy's decisions. */
interface Trouble {
  readonly cause: string;
  readonly at: number;
  /** Whether a probe has passed since. */
  probed: boolean;
  /** Whether it has come back after a probe passed, so that probes prove nothing about it. */
  readonly lasting: boolean;
}

/** Says whether decisions reach Redis: by the probes and, where those miss a fault, by decisions. */
export class StoreHealth {
  status = UP;
  /** Whether it needs to hear of decisions that succeed. */
  isWatching = false;
  private outage: string | undefined;
  private readonly troubles = new Map<string, Trouble>();
  private readonly announced = new Set<StoreFault>();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly description: string,
    private readonly log: Log,
    private readonly onChange: (status: StoreStatus) => void,
  ) {}

  /** @param cause Why a breaker is open, if any is. */
  setOutage(cause: string | undefined): void {
    this.outage = cause;
    this.update();
  }

  /** A probe that fails explains the failed decisions, and will tell when the fault is over. */
  probed(passed: boolean): void {
    if (!passed) this.troubles.clear();
    for (const trouble of this.troubles.values()) trouble.probed = true;
  }

  /** @param escapesProbes Whether it is known that no probe would fail in this way. */
  failed(policy: string, cause: string, escapesProbes: boolean): void {
    const { probed = false, lasting = false } = this.troubles.get(policy) ?? {};
    const trouble = { cause, at: performance.now(), probed: false };
    this.troubles.set(policy, { ...trouble, lasting: escapesProbes || probed || lasting });
    this.timer ??= outsideRequests(() => setInterval(() => this.forget(), CALM_MS).unref());
    this.update();
  }

  decided(policy: string): void {
    const trouble = this.troubles.get(policy);
    if (!trouble || performance.now() - trouble.at < CALM_MS) return;
    this.troubles.delete(policy);
    this.update();
  }

  close(): void {
    clearInterval(this.timer);
  }

  private forget(): void {
    for (const [policy, { at }] of this.troubles)
      if (performance.now() - at > FORGET_MS) this.troubles.delete(policy);
    this.update();
    if (this.isWatching) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }

  private update(): void {
    this.isWatching = this.troubles.size > 0;
    const cause = this.outage ?? [...this.troubles.values()].find(({ lasting }) => lasting)?.cause;
    if (cause !== undefined) return this.setDown(cause);
    if (this.status === UP) return;
    this.status = UP;
    this.announced.clear();
    this.log.log(`${this.description} is back. Limits are shared again.`);
    this.onChange(UP);
  }

  /** Each kind of fault is announced once in an outage. */
  private setDown(cause: string): void {
    const { fault, fix } = diagnose(cause);
    if (fault === this.status.fault) return;
    this.status = { store: 'redis', state: 'down', cause, fault, fix };
    if (this.announced.has(fault)) return;
    this.announced.add(fault);
    this.log.warn(
      `${this.description} is unavailable (${cause}). Each policy follows its outage mode. ${fix}`,
    );
    this.onChange(this.status);
  }
}
