// rate-limiter-flexible. It has no Nest binding, so the app gets the smallest guard that will do.
import { connect, require } from '../child/packages.mjs';

const { RateLimiterMemory, RateLimiterRedis, RateLimiterUnion } = require('rate-limiter-flexible');

async function createLimiters(work) {
  const storeClient = await connect(work);
  return work.windows.map((duration, index) => {
    const limit = { points: work.quota, duration };
    if (!storeClient) return new RateLimiterMemory(limit);
    return new RateLimiterRedis({
      ...limit,
      storeClient,
      keyPrefix: `rlflx${index || ''}`,
      ...(work.blockInMemory && { inMemoryBlockOnConsumed: work.quota }),
    });
  });
}

export async function createLimiter(work) {
  const limiters = await createLimiters(work);
  const stacked = limiters.length > 1;
  const limiter = stacked ? new RateLimiterUnion(...limiters) : limiters[0];
  return {
    consume: (text) => limiter.consume(text),
    // A refusal is a rejection.
    allowed: () => true,
    remaining: (answer) => (stacked ? Object.values(answer)[0] : answer).remainingPoints,
  };
}

export async function createAppParts(work) {
  const { HttpException } = require('@nestjs/common');
  const { APP_GUARD } = require('@nestjs/core');
  const [limiter] = await createLimiters(work);
  const guard = {
    async canActivate(context) {
      const http = context.switchToHttp();
      const response = http.getResponse();
      let answer;
      try {
        const request = http.getRequest();
        answer = await limiter.consume(work.by === 'user' ? request.user.id : request.ip);
      } catch (refusal) {
        if (refusal instanceof Error) throw refusal;
        response.header('Retry-After', Math.ceil(refusal.msBeforeNext / 1000));
        throw new HttpException('Too Many Requests', 429);
      }
      response.header('X-RateLimit-Limit', work.quota);
      response.header('X-RateLimit-Remaining', answer.remainingPoints);
      response.header('X-RateLimit-Reset', Math.ceil(answer.msBeforeNext / 1000));
      return true;
    },
  };
  return { providers: [{ provide: APP_GUARD, useValue: guard }] };
}
