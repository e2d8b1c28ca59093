// @nestjs/throttler, on Redis with @nest-lab/throttler-storage-redis.
import { connect, require } from '../child/packages.mjs';
import { inSeries } from './in-series.mjs';

const { APP_GUARD } = require('@nestjs/core');
const throttler = require('@nestjs/throttler');
const { ThrottlerStorageRedisService } = require('@nest-lab/throttler-storage-redis');

async function createStorage(work) {
  const client = await connect(work);
  return client
    ? new ThrottlerStorageRedisService(client)
    : new throttler.ThrottlerStorageService();
}

export async function createLimiter(work) {
  const { quota, windows } = work;
  const storage = await createStorage(work);
  return inSeries(
    windows.map((seconds, index) => {
      const [ttl, name] = [seconds * 1000, index === 0 ? 'default' : `limit${index}`];
      return {
        consume: (text) => storage.increment(text, ttl, quota, ttl, name),
        allowed: ({ isBlocked }) => !isBlocked,
        remaining: ({ totalHits }) => quota - totalHits,
      };
    }),
  );
}

export async function createAppParts(work) {
  const limit = { limit: work.quota, ttl: work.windows[0] * 1000 };
  const storage = await createStorage(work);
  const tracker = work.by === 'user' ? { getTracker: ({ user }) => user.id } : {};
  return {
    imports: [throttler.ThrottlerModule.forRoot({ throttlers: [limit], storage, ...tracker })],
    providers: [{ provide: APP_GUARD, useClass: throttler.ThrottlerGuard }],
    decorators: work.routes > 1 ? [throttler.Throttle({ default: limit })] : [],
  };
}
