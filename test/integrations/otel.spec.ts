import { metrics } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { RateLimitOtelModule } from 'nestjs-sluice/otel';
import { atOnce, startLimiter, storeOptions, STORES } from '../support/app';
import { afterTest } from '../support/cleanup';
import { POLICIES, sendTraffic } from './metrics-traffic';

class ManualReader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

function createProvider() {
  const reader = new ManualReader();
  /** Each value, under its metric's name and its attributes. */
  const collect = async () => {
    const [scope] = (await reader.collect()).resourceMetrics.scopeMetrics;
    return Object.fromEntries(
      scope.metrics.flatMap(({ descriptor, dataPoints }) =>
        dataPoints.map(({ attributes, value }) => [
          [descriptor.name, ...Object.values(attributes)].join(' '),
          value,
        ]),
      ),
    );
  };
  return { meterProvider: new MeterProvider({ readers: [reader] }), collect };
}

async function start(store) {
  const { meterProvider, collect } = createProvider();
  const imports = [RateLimitOtelModule.forRoot({ meterProvider })];
  const options = { policies: POLICIES, ...storeOptions(store) };
  return { ...(await startLimiter(options, { imports })), collect };
}

it.each(STORES)('counts each decision once, without its caller, on the %s store', async (store) => {
  const { limiter, collect } = await start(store);
  await sendTraffic(limiter);
  await collect();
  const values = await collect();
  expect(values).toMatchObject({
    'sluice.decisions api allowed': 5,
    'sluice.decisions api refused': 2,
    'sluice.decisions trial shadow': 2,
    'sluice.near_limit_alerts api': 1,
    'sluice.breaker.open': 0,
  });
  expect(JSON.stringify(values)).not.toContain('example');
});

it('measures the latency and the size of each batch', async () => {
  const { limiter, collect } = await start('redis');
  await atOnce(10, (user) => limiter.consume('api', { user }));
  const { 'sluice.batch.size': size, 'sluice.redis.latency': latency } = await collect();
  expect(size).toMatchObject({ sum: 10, count: latency.count });
  expect(latency.buckets.boundaries).toContain(0.001);
});

it('uses the global provider, even one that is set after the module is declared', async () => {
  const imports = [RateLimitOtelModule.forRoot()];
  const { meterProvider, collect } = createProvider();
  metrics.setGlobalMeterProvider(meterProvider);
  afterTest(() => metrics.disable());
  await startLimiter({}, { imports });
  expect(await collect()).toEqual({ 'sluice.breaker.open': 0 });
});
