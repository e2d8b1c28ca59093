import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import supertest from 'supertest';
import { startGateway } from '../gateway/app';
import { storeOptions } from '../support/app';
import { afterTest } from '../support/cleanup';
import { releasedBuild } from '../support/released.cjs';

const BILLING_PERIOD = { window: 'calendar-month', anchor: '2025-01-20', timeZone: 'Asia/Tokyo' };
const LIMITS = {
  plain: '1000/d',
  billing: { quota: 1000, ...BILLING_PERIOD },
  bucket: { quota: 1000, window: '500d', algorithm: 'token-bucket' },
  sliding: { quota: 1000, window: '500d', algorithm: 'sliding-window' },
  log: { quota: 1000, window: '1d', algorithm: 'sliding-log' },
};

beforeAll(() => releasedBuild('0.2'), 240_000);

async function startReleasedGateway(options) {
  const args = [releasedBuild('0.2'), JSON.stringify(options)];
  const child = fork(join(__dirname, 'released-gateway.cjs'), args, { execArgv: [] });
  afterTest(() => child.kill('SIGKILL'));
  const [url] = await once(child, 'message');
  return { post: (route, body) => supertest(url).post(`/rate-limit/${route}`).send(body) };
}

it('settles a reservation of 0.2 once, and the reverse', async () => {
  const policies = Object.fromEntries(
    Object.entries(LIMITS).map(([name, limit]) => [name, { by: 'user', limit }]),
  );
  const options = { ...storeOptions('redis'), policies };
  const old = await startReleasedGateway(options);
  const present = await startGateway({}, options);

  for (const [user, maker, settler] of [
    ['ann', old, present],
    ['bob', present, old],
  ]) {
    const caller = { user };
    await present.limiter.grant('billing', caller, 50);
    for (const [policy, reserved, real, left] of [
      ...Object.keys(LIMITS).map((policy) => [policy, 600, 100, 900]),
      ['plain', 100, 300, 600],
      // This one is paid partly from credits, and refunds them.
      ['billing', 930, 0, 900],
    ]) {
      const made = await maker.post('consume', { policy, caller, cost: reserved }).expect(200);
      const settlement = { reservation: made.body.reservation, cost: real };
      await settler.post('settle', settlement).expect(200);
      await maker.post('settle', settlement).expect(409);
      const usage = (await present.limiter.usage(caller)).find((one) => one.policy === policy);
      expect(usage).toMatchObject({ remaining: left, credits: policy === 'billing' ? 50 : 0 });
    }
  }
});
