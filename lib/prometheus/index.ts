import { Module, type DynamicModule, type OnApplicationShutdown } from '@nestjs/common';
import { Counter, Gauge, Histogram, register, type Registry } from 'prom-client';
import type { Engine } from '../limiter/engine.js';
import { ENGINE } from '../nest/tokens.js';
import { BATCH_METRICS, readMetrics } from '../telemetry/metrics.js';

/** The options of `RateLimitPrometheusModule`. */
export interface RateLimitPrometheusOptions {
  /** Default: prom-client's global registry. */
  registry?: Registry;
}

/** Registers the metrics, and gives their names. */
function addMetrics({ telemetry, fleet, shedder }: Engine, registry: Registry): string[] {
  const registers = [registry];
  const read = readMetrics(telemetry, fleet, shedder).map(
    ({ kind, name: dotted, help, labels: labelNames, read: samples }) => {
      const name = dotted.replaceAll('.', '_') + (kind === 'counter' ? '_total' : '');
      const collect = (): void => {
        metric.reset();
        for (const [value, labels] of samples()) metric.inc(labels, value);
      };
      const metric: Counter | Gauge = new (kind === 'counter' ? Counter : Gauge)({
        name,
        help,
        labelNames,
        registers,
        collect,
      });
      return name;
    },
  );
  const fed = BATCH_METRICS.map(({ name: dotted, help, inSeconds, buckets, measure }) => {
    const name = dotted.replaceAll('.', '_') + (inSeconds ? '_seconds' : '');
    const histogram = new Histogram({ name, help, buckets, registers });
    telemetry.onBatch((checks, latencyMs) => histogram.observe(measure(checks, latencyMs)));
    return name;
  });
  return [...read, ...fed];
}

/** Adds the limiter's metrics to a prom-client registry, which the app serves as it likes. */
@Module({})
export class RateLimitPrometheusModule {
  /** Import it beside `RateLimitModule`. */
  static forRoot({ registry = register }: RateLimitPrometheusOptions = {}): DynamicModule {
    const useFactory = (engine: Engine): OnApplicationShutdown => {
      engine.telemetry.addViewer('RateLimitPrometheusModule');
      const names = addMetrics(engine, registry);
      return {
        onApplicationShutdown: () => names.forEach((name) => registry.removeSingleMetric(name)),
      };
    };
    return {
      module: RateLimitPrometheusModule,
      providers: [{ provide: 'metrics', inject: [ENGINE], useFactory }],
    };
  }
}
