import { Module, type DynamicModule } from '@nestjs/common';
import { metrics, type Meter, type MeterProvider, type ObservableResult } from '@opentelemetry/api';
import { ENGINE } from '../nest/tokens.js';
import { BATCH_METRICS, metricsOf, type MetricSources } from '../telemetry/metrics.js';

/** The options of `RateLimitOtelModule`. */
export interface RateLimitOtelOptions {
  /** Default: the global provider, as it is when the app starts. */
  meterProvider?: MeterProvider;
}

/** Creates the instruments, and returns the functions that stop them. */
function addInstruments(sources: MetricSources, meter: Meter): (() => void)[] {
  const { listeners } = sources.telemetry.batches;
  for (const { name, help: description, inSeconds, buckets, measure } of BATCH_METRICS) {
    const histogram = meter.createHistogram(name, {
      description,
      unit: inSeconds ? 's' : '{check}',
      advice: { explicitBucketBoundaries: buckets },
    });
    listeners.push((checks, latencyMs) => histogram.record(measure(checks, latencyMs)));
  }
  return metricsOf(sources).map(({ kind, name, help: description, read }) => {
    const create = kind === 'counter' ? 'createObservableCounter' : 'createObservableGauge';
    const instrument = meter[create](name, { description });
    const observe = (result: ObservableResult): void =>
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
    const useFactory = (engine: MetricSources): object => {
      engine.telemetry.addViewer('RateLimitOtelModule');
      let stops: (() => void)[] = [];
      return {
        onModuleInit: () => {
          stops = addInstruments(engine, meterProvider.getMeter('nestjs-sluice'));
        },
        onApplicationShutdown: () => stops.forEach((stop) => stop()),
      };
    };
    return {
      module: RateLimitOtelModule,
      providers: [{ provide: 'metrics', inject: [ENGINE], useFactory }],
    };
  }
}
