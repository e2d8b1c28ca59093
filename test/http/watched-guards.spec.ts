// The limiter runs the app's guards itself where a policy counts their rejections.
import { UseGuards } from '@nestjs/common';
import { RateLimit } from 'nestjs-sluice';
import { of } from 'rxjs';
import { statuses } from '../support/app';
import { serveRoute } from '../support/routes';

it.each([
  ['a boolean', (answer) => answer],
  ['a promise', async (answer) => answer],
  ['an observable', (answer) => of(!answer, answer)],
  ['a promise of an observable', async (answer) => of(answer)],
])('obeys a guard that answers with %s, and counts its rejections', async (_name, wrap) => {
  const first = { canActivate: (context) => wrap('x-pass' in context.getArgByIndex(0).headers) };
  const second = { canActivate: jest.fn(() => true) };
  const { call } = await serveRoute({}, [
    UseGuards(first, second),
    RateLimit({ by: () => 'everyone', limit: '2/m' }),
  ]);
  const headers = [{ 'x-pass': '1' }, {}, {}];
  expect(await statuses(3, (n) => call(headers[n]))).toEqual([200, 403, 429]);
  expect(second.canActivate).toHaveBeenCalledTimes(1);
});
