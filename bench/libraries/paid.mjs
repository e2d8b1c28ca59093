// nestjs-sluice as a paid API uses it: each caller is an organisation. `sale` says what it has bought.
import { addressOf } from '../callers.mjs';
import { PROBE } from '../work.mjs';
import * as plain from './sluice.mjs';

const DAY_MS = 86_400_000;
const numberOf = (org) => org.split('.').reduce((number, part) => number * 256 + +part, 0);

const POLICIES = {
  nothing: () => ({}),
  plan: ({ quota, windows }) => ({ plan: async () => `${quota}/${windows[0]}s` }),
  month: ({ quota }) => ({ limit: { quota, window: 'calendar-month' } }),
  ownMonth: ({ quota }) => ({
    plan: async ({ org }) => ({
      quota: quota === PROBE.quota ? quota : quota + numberOf(org),
      window: 'calendar-month',
      anchor: new Date(Date.UTC(2020, 0) + ((numberOf(org) * 60_000) % (365 * DAY_MS))),
    }),
  }),
  keepUsage: () => ({ keepUsage: true }),
  // So small a quota that nearly every call spends credits.
  credits: ({ quota, windows }) => (quota === PROBE.quota ? {} : { limit: `1/${windows[0]}s` }),
};

export async function createLimiter(work) {
  const { sale = 'nothing', callers, quota } = work;
  const policy = { by: 'org', ...POLICIES[sale](work) };
  const { limiter, ...answers } = await plain.createLimiter({ ...work, policy });
  // Each customer is met once first, so that its plan is cached or its credits are there.
  const meet = (org) =>
    sale === 'credits' ? limiter.grant('api', { org }, quota) : limiter.peek('api', { org });
  for (let first = 0; first < callers && quota !== PROBE.quota; first += work.inFlight)
    await Promise.all(
      Array.from({ length: work.inFlight }, (_, index) => meet(addressOf(first + index))),
    );
  return { ...answers, consume: (org) => limiter.consume('api', { org }) };
}
