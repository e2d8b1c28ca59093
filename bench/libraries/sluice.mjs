// nestjs-sluice as built, through its public API, with default settings unless a row is about one.
import { createContext } from '../child/nest.mjs';
import { connect, require } from '../child/packages.mjs';

const sluice = require('nestjs-sluice');

function policyOf({ by, quota, windows, policy }) {
  const limit = windows.map((seconds) => ({ quota, window: `${seconds}s` }));
  return { by, limit, ...policy };
}

async function importsOf(work, policies) {
  const options = { redis: await connect(work), policies, ...work.options };
  return [sluice.RateLimitModule.forRoot(options)];
}

export async function createLimiter(work) {
  const app = await createContext(await importsOf(work, { api: policyOf(work) }));
  const limiter = app.get(sluice.RateLimiter);
  return {
    limiter,
    consume:
      work.by === 'user'
        ? (user) => limiter.consume('api', { user })
        : (ip) => limiter.consume('api', { ip }),
    allowed({ allowed, degraded }) {
      // The fallback is faster than Redis, and must not pass for it.
      if (degraded) throw new Error('A decision was made without Redis');
      return allowed;
    },
    remaining: ({ remaining }) => remaining,
  };
}

function stopWithoutRedis(events) {
  events.store$.subscribe((status) => {
    if (status.state !== 'down') return;
    console.error('The app lost Redis, so its figures would be those of the fallback.');
    process.exit(1);
  });
}

async function middlewareParts(work) {
  const options = { redis: await connect(work), policies: { api: policyOf(work) } };
  const logger = { info() {}, warn: console.warn };
  const limiter = await require('nestjs-sluice/core').createLimiter(options, { logger });
  stopWithoutRedis(limiter.events);
  return { install: (app) => app.use(limiter.middleware('api')) };
}

async function gatewayImports(work) {
  const { RateLimitGatewayModule } = require('nestjs-sluice/gateway');
  const canActivate = (context) =>
    context.switchToHttp().getRequest().headers['x-gateway-token'] === 'your-token';
  const gateway = RateLimitGatewayModule.forRoot({ guard: { canActivate } });
  return [...(await importsOf(work, { api: policyOf(work) })), gateway];
}

export async function createAppParts(work) {
  if (work.host === 'express') return middlewareParts(work);
  return {
    imports: await (work.host === 'nginx' ? gatewayImports(work) : importsOf(work, {})),
    decorators: [sluice.RateLimit(policyOf(work))],
    watch: (app) => stopWithoutRedis(app.get(sluice.RateLimitEvents)),
  };
}
