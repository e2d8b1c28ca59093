// nestjs-sluice as built in dist/cjs, with default settings unless a row is about one.
import { createContext } from '../child/nest.mjs';
import { connect, require } from '../child/packages.mjs';
import { callerText } from '../work.mjs';

const sluice = require('../../dist/cjs/index.js');

const OVERRIDES_AT_ONCE = 500;

const CALLER = {
  ip: (ip) => ({ ip }),
  ipv6: (ip) => ({ ip }),
  user: (user) => ({ user }),
  apiKey: (apiKey) => ({ apiKey }),
  key: (key) => key,
};

/** What one timed call does, by `work.call`. */
const CALLS = {
  consume: (limiter, policy, caller) => limiter.consume(policy, caller),
  acquire: (limiter, policy, caller) => limiter.acquire(policy, caller),
  async settle(limiter, policy, caller) {
    const decision = await limiter.consume(policy, caller, { cost: 10 });
    await limiter.settle(decision, 3);
    return decision;
  },
  async release(limiter, policy, caller) {
    const decision = await limiter.consume(policy, caller);
    await limiter.release(decision);
    return decision;
  },
};

function limitsOf({ quota, windows, burst, calendar, concurrent }) {
  if (concurrent) return { concurrent: quota };
  const rates = windows.map((seconds) => ({
    quota,
    window: `${seconds}s`,
    ...(burst && { burst }),
  }));
  return calendar ? [...rates, { quota, window: calendar }] : rates;
}

function policyOf(work) {
  const by = work.by === 'user' || work.by === 'apiKey' ? work.by : 'ip';
  // Under overrides the policy's own quota is lower, so the final count shows that they applied.
  const quota = work.overrides ? work.quota / 2 : work.quota;
  return { by, limit: limitsOf({ ...work, quota }), ...work.policy };
}

async function importsOf(work, policies) {
  const options = {
    redis: await connect(work),
    policies,
    ...(work.by === 'apiKey' && { identify: { apiKey: { verify: false } } }),
    ...work.options,
  };
  const imports = [sluice.RateLimitModule.forRoot(options)];
  if (!work.prometheus) return imports;
  const { RateLimitPrometheusModule } = require('../../dist/cjs/prometheus/index.js');
  const { Registry } = require('prom-client');
  return [...imports, RateLimitPrometheusModule.forRoot({ registry: new Registry() })];
}

async function addOverrides(policies, name, work) {
  const override = (caller) =>
    policies.override(name, CALLER[work.by](callerText(work, caller)), { limit: limitsOf(work) });
  for (let first = 0; first < work.overrides; first += OVERRIDES_AT_ONCE)
    await Promise.all(Array.from({ length: OVERRIDES_AT_ONCE }, (_, n) => override(first + n)));
}

export async function createLimiter(work) {
  const names = Array.from({ length: work.policies }, (_, index) => `api${index || ''}`);
  const policies = Object.fromEntries(names.map((name) => [name, policyOf(work)]));
  const app = await createContext(await importsOf(work, policies));
  if (work.overrides) await addOverrides(app.get(sluice.RateLimitPolicies), names[0], work);
  const limiter = app.get(sluice.RateLimiter);
  const [call, callerOf] = [CALLS[work.call ?? 'consume'], CALLER[work.by]];
  return {
    consume: (text, caller) => call(limiter, names[caller % names.length], callerOf(text)),
    allowed({ allowed, degraded }) {
      // The fallback is faster than Redis, and must not pass for it.
      if (degraded && !work.outage) throw new Error('A decision was made without Redis');
      return allowed;
    },
    remaining: ({ remaining }) => remaining,
    peek: async (text) => (await limiter.peek(names[0], callerOf(text))).remaining,
    async acquire(text) {
      const { resetAt, resetMs } = (await limiter.acquire(names[0], callerOf(text))).limits[0];
      return resetAt - resetMs;
    },
  };
}

export async function createAppParts(work) {
  return {
    imports: await importsOf(work, {}),
    decorators: [sluice.RateLimit(policyOf(work))],
    watch: (app) =>
      app.get(sluice.RateLimitEvents).store$.subscribe((status) => {
        if (status.state !== 'down') return;
        console.error('The app lost Redis, so its figures would be those of the fallback.');
        process.exit(1);
      }),
  };
}
