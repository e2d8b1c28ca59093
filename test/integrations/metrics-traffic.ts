import { inTurn } from '../support/app';

export const POLICIES = {
  api: { by: 'user', limit: '5/h' },
  trial: { by: 'user', limit: '1/h', mode: 'shadow' },
};
export const CALLER = { user: 'ann@example.com' };

/** Under `api` 5 allowed, 2 refused and one alert. Under `trial` 1 allowed and 2 in shadow. */
export async function sendTraffic(limiter) {
  await inTurn(7, () => limiter.consume('api', CALLER));
  await inTurn(3, () => limiter.consume('trial', CALLER));
}
