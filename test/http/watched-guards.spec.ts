// The limiter runs the app's guards itself where a policy counts their rejections.
import { UseGuards } from '@nestjs/common';
import { RateLimit } from 'nestjs-sluice';
import { EMPTY, of } from 'rxjs';
import { statuses } from '../support/app';
import { serveRoute } from '../support/routes';

it.each([
  ['a boolean', (answer) => answer],
  ['a promise', async (answer) => answer],
  ['an observable', (answer) => of(!answer, answer)],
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

it.each([
  ['a promise of an observable of true', async () => of(true)],
  ['a promise of an observable of false', async () => of(false)],
  ['an empty observable', () => EMPTY],
  ['nothing', () => undefined],
])('gives what this version of Nest gives when a guard answers with %s', async (_name, answer) => {
  const guard = UseGuards({ canActivate: answer as never });
  const plain = await serveRoute({}, [guard]);
  const limited = await serveRoute({}, [guard, RateLimit({ by: () => 'everyone', limit: '2/m' })]);
  expect(await statuses(1, () => limited.call())).toEqual(await statuses(1, () => plain.call()));
});
