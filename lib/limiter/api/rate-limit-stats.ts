import type { StoreStatus } from '../../model/fleet.js';
import type { OverloadStatus } from '../../overload/status.js';
import type { Report, TopCallers } from '../../telemetry/report.js';
import type { Engine } from '../engine.js';
import { requireNoMore } from './arguments.js';

type Parts = Pick<Engine, 'registry' | 'telemetry' | 'shedder' | 'fleet' | 'owed'>;

/** The last five minutes across all instances, and the state of the store. */
export interface StatsSnapshot extends Report {
  /** In milliseconds since the epoch, on the store's clock. */
  readonly at: number;
  readonly status: StoreStatus;
  readonly instances: number;
  /** The entries that this instance's journal has yet to write back to Redis. */
  readonly owed: number;
}

/** Who is calling and who is being refused. Other instances' figures are a few seconds old. */
export class RateLimitStats {
  /** @internal */
  constructor(private readonly parts: Parts) {}

  /** The twenty busiest and the twenty most refused callers of a policy, over five minutes. */
  async topCallers(policy: string, ...more: []): Promise<TopCallers> {
    requireNoMore('topCallers', more);
    const { name } = this.parts.registry.get(policy);
    const activity = (await this.parts.telemetry.report()).policies.find(
      (candidate) => candidate.policy === name,
    );
    const { byRequests = [], byRefusals = [], byShadowRefusals = [] } = activity ?? {};
    return { byRequests, byRefusals, byShadowRefusals };
  }

  /** How this instance is coping with its load. Nothing without the `overload` option. */
  overload(): OverloadStatus | undefined {
    return this.parts.shedder?.status();
  }

  /** Traffic, top callers and near-limit alerts, for every policy that has been in use. */
  async snapshot(...more: []): Promise<StatsSnapshot> {
    requireNoMore('snapshot', more);
    const report = await this.parts.telemetry.report();
    const { clock, status, instances } = this.parts.fleet;
    return { at: clock(), status, instances, owed: this.parts.owed(), ...report };
  }
}
