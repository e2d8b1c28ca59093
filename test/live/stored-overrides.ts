import { warnings } from '../redis/servers';
import { until } from '../support/redis.cjs';

export const SETTINGS = 'rl:1:{fleet}settings';
export const BAN = { limit: 'deny' };

export const ban = ({ policies }, user, more = {}) =>
  policies.override('api', { user }, { ...BAN, ...more });
export const lift = ({ policies }, user) => policies.removeOverride('api', { user });
export const putBackLines = (instances) =>
  instances.flatMap(({ logs }) => warnings(logs)).filter((line) => line.includes('has put back'));

/** Bans the users 0 to `count` - 1 as version 0.1 stores it, without a call for each. */
export async function storeBans({ admin }, count) {
  await admin.hset(SETTINGS, '#history', 'from-before', '#version', count);
  for (let from = 0; from < count; from += 10_000) {
    const users = Array.from({ length: Math.min(10_000, count - from) }, (_, at) => from + at);
    const pairs = users.flatMap((user) => [
      `override u:${user} api`,
      JSON.stringify({ ...BAN, label: String(user) }),
    ]);
    await admin.hset(SETTINGS, pairs);
  }
}

export function namesIn(overrides) {
  return overrides.map(({ caller }) => caller.label).sort();
}

/** Waits until every instance bans exactly these users. */
export async function untilBanned(instances, names) {
  const banned = () =>
    Promise.all(instances.map(async ({ policies }) => namesIn(await policies.overrides('api'))));
  await until(async () => (await banned()).every((list) => `${list}` === `${names}`)).catch(
    () => {},
  );
  expect(await banned()).toEqual(instances.map(() => names));
}
