import type { Fleet } from '../model/fleet.js';
import type { Shedder } from '../overload/shedder.js';
import { overloadMetrics } from './overload-metrics.js';
import { RESULTS } from './report.js';
import type { Telemetry } from './telemetry.js';

type Sample = readonly [value: number, labels: Record<string, string>];

/** A figure that is read when metrics are collected. Its labels never hold an identity. */
export interface ReadMetric {
  readonly kind: 'counter' | 'gauge';
  /** With dots, as OpenTelemetry writes it. */
  readonly name: string;
  readonly help: string;
  readonly labels: readonly string[];
  read(): Sample[];
}

/** A distribution that is fed once for each script call. */
export interface BatchMetric {
  readonly name: string;
  readonly help: string;
  readonly inSeconds: boolean;
  readonly buckets: number[];
  measure(checks: number, latencyMs: number): number;
}

export const BATCH_METRICS: readonly BatchMetric[] = [
  {
    name: 'sluice.redis.latency',
    help: 'Round trip of one script call to Redis.',
    inSeconds: true,
    buckets: [0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25],
    measure: (_checks, latencyMs) => latencyMs / 1000,
  },
  {
    name: 'sluice.batch.size',
    help: 'Checks in one script call.',
    inSeconds: false,
    buckets: [1, 2, 4, 8, 16, 32],
    measure: (checks) => checks,
  },
];

export function readMetrics(
  telemetry: Telemetry,
  fleet: Fleet,
  shedder: Shedder | undefined,
): ReadMetric[] {
  const faultsSeen = new Set<string>();
  return [
    ...(shedder ? overloadMetrics(() => shedder.status()) : []),
    {
      kind: 'counter',
      name: 'sluice.decisions',
      help: 'Decisions by policy and result.',
      labels: ['policy', 'result'],
      read: () =>
        telemetry.all.flatMap(({ policy, totals }) =>
          RESULTS.map((result): Sample => [totals[result], { policy, result }]),
        ),
    },
    {
      kind: 'counter',
      name: 'sluice.near_limit_alerts',
      help: 'Callers that have reached the nearLimit share of a quota.',
      labels: ['policy'],
      read: () => telemetry.all.map(({ policy, nearLimitAlerts }) => [nearLimitAlerts, { policy }]),
    },
    {
      kind: 'counter',
      name: 'sluice.journal.dropped',
      help: 'Uses and settlements that Redis will never hear of.',
      labels: ['policy'],
      read: () => telemetry.all.map(({ policy, droppedEntries }) => [droppedEntries, { policy }]),
    },
    {
      kind: 'gauge',
      name: 'sluice.breaker.open',
      help: '1 while Redis, or a shard of it, is taken to be down.',
      labels: [],
      read: () => [[fleet.status.state === 'down' ? 1 : 0, {}]],
    },
    {
      kind: 'gauge',
      name: 'sluice.store.fault',
      help: '1 for the kind of fault that keeps decisions from reaching Redis.',
      labels: ['fault'],
      read: () => {
        const { fault } = fleet.status;
        // A series that is left out may keep its last value.
        if (fault) faultsSeen.add(fault);
        return [...faultsSeen].map((seen): Sample => [seen === fault ? 1 : 0, { fault: seen }]);
      },
    },
  ];
}
