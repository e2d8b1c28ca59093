import {
  Module,
  type DynamicModule,
  type OnApplicationShutdown,
  type OnModuleInit,
} from '@nestjs/common';
import {
  metrics,
  type Meter,
  type MeterProvider,
  type ObservableCallback,
} from '@opentelemetry/api';
import type { Engine } from '../limiter/engine.js';
import { ENGINE } from '../nest/tokens.js';
import { BATCH_METRICS, readMetrics } from '../telemetry/metrics.js';

/** The options of `RateLimitOtelModule`. */
export interface RateLimitOtelOptions {
  /** Default: the global provider, as it is when the app starts. */
  meterProvider?: MeterProvider;
}

/** Creates the instruments, and gives the functions that stop them. */
function addInstruments({ telemetry, fleet, shedder }: Engine, meter: Meter): (() => void)[] {
  for (const { name, help: description, inSeconds, buckets, measure } of BATCH_METRICS) {
    const histogram = meter.createHistogram(name, {
      description,
      unit: inSeconds ? 's' : '{check}',
      advice: { explicitBucketBoundaries: buckets },
    });
    telemetry.onBatch((checks, latencyMs) => histogram.record(measure(checks, latencyMs)));
  }
  return readMetrics(telemetry, fleet, shedder).map(({ kind, name, help: description, read }) => {
    const instrument = meter[
      kind === 'counter' ? 'createObservableCounter' : 'createObservableGauge'
    ](name, { description });
    const observe: ObservableCallback = (result) =>
      read().forEach(([value, labels]) => result.observe(value, labels));
    instrument.addCallback(observe);
    return () => instrument.removeCallback(observe);
  });
}

/** Reports the limiter's metrics through the OpenTelemetry API. */
@Module({})
export class RateLimitOtelModule {
  /** Import it beside `RateLimitModule`. */
  static forRoot({ meterProvider = metrics }: RateLimitOtelOptions = {}): DynamicModule {
    const useFactory = (engine: Engine): OnModuleInit & OnApplicationShutdown => {
      engine.telemetry.addViewer('RateLimitOtelModule');
      let stops: (() => void)[] = [];
      return {
        onModuleInit: () =>
          void (stops = addInstruments(engine, meterProvider.getMeter('nestjs-sluice'))),
        onApplicationShutdown: () => stops.forEach((stop) => stop()),
      };
    };
    return {
      module: RateLimitOtelModule,
      providers: [{ provide: 'metrics', inject: [ENGINE], useFactory }],
    };
  }
}
