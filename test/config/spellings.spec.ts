import fc from 'fast-check';
import { RateLimitConfigError } from 'nestjs-sluice';
import { formatDuration, parseDuration } from '../../lib/policy/parse/duration';
import { startLimiter } from '../support/app';
import { readLimit } from '../support/parsing';

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const SEEDED = { seed: 20_300_115, numRuns: 2000 };

describe('spellings that people type', () => {
  it.each([
    ['100/m', 100, MINUTE],
    ['100/min', 100, MINUTE],
    [' 100 / 1 minute ', 100, MINUTE],
    ['100 requests per Minute', 100, MINUTE],
    ['1,000/H', 1000, HOUR],
    ['1 000/hr', 1000, HOUR],
    ['1_000_000/day', 1e6, DAY],
    ['1.5k/d', 1500, DAY],
    ['2M/week', 2e6, 7 * DAY],
    ['1e6/s', 1e6, SECOND],
    ['10r/s', 10, SECOND],
    ['5/15m', 5, 15 * MINUTE],
    ['5/1h 30m', 5, 90 * MINUTE],
    ['5/1.5h', 5, 90 * MINUTE],
    ['5/1,000ms', 5, SECOND],
    ['1/year', 1, 365 * DAY],
    ['9/Calendar Day', 9, DAY],
    [{ quota: '100', window: '60 sec' }, 100, MINUTE],
  ])('reads %j as %d in %d ms', (given, quota, window) => {
    expect(readLimit(given)).toEqual([[quota, window]]);
  });

  it('reads several limits from one piece of text', () => {
    expect(readLimit('10/s, 1,000/h; 5000/d').flat()).toEqual([10, SECOND, 1000, HOUR, 5000, DAY]);
  });

  it('takes options as an environment gives them', async () => {
    const api = {
      by: 'User, IP',
      limit: '10/m',
      algorithm: 'Token_Bucket',
      cost: '4',
      block: null,
    };
    const { limiter } = await startLimiter({
      redis: '',
      enabled: 'TRUE',
      maxKeys: '10,000',
      policies: { api },
    });
    expect((await limiter.consume('api', { user: 1 })).remaining).toBe(6);
  });
});

it.each([
  [{ quota: 5, window: 60 }, "seconds or milliseconds. Write '60s' or '60ms'"],
  ['5/60', "seconds or milliseconds. Write '60s' or '60ms'"],
  ['5/M', 'minutes or months'],
  ['5/month', "Write 'calendar-month' or '30d'"],
  ['1.000/h', 'thousands or decimals. Write 1000'],
  ['5/1.000s', 'thousands or decimals'],
  ['1,5/s', 'use a whole number'],
  ['1.5/s', 'use a whole number'],
  ['-1/s', 'use a whole number'],
  ['1e13/s', 'use a whole number'],
  ['5/0s', 'write a duration'],
  ['5/-1m', 'write a duration'],
  ['5/1m30', 'write a duration'],
  ['5/3y', 'write a duration'],
  [100, "write a limit such as '100/m'"],
  ['', 'give from 1 to 16 limits'],
])('refuses %j with the cause', (given, cause) => {
  expect(() => readLimit(given)).toThrow(cause);
});

describe.each([
  ['limit', readLimit],
  ['duration', (value) => [[0, parseDuration(value, 'window')]]],
])('the %s parser', (_name, parse) => {
  const PIECES = "0 1 15 000 1e3 . , ; / - _ ' k M m s h ms per req day calendar-month ٣".split(
    ' ',
  );
  const piece = fc.constantFrom(...PIECES, ' ');
  const part = fc.array(piece, { maxLength: 4 }).map((pieces) => pieces.join(''));
  const field = fc.oneof(
    part,
    fc.nat(),
    fc.anything({ withBigInt: true, withNullPrototype: true }),
  );
  const input = fc.oneof(
    field,
    fc.string({ unit: 'binary' }),
    fc.tuple(part, part).map((parts) => parts.join('/')),
    fc.record({ quota: field, window: field, burst: field }, { requiredKeys: ['quota', 'window'] }),
  );

  it('gives whole figures in range, or a RateLimitConfigError', () => {
    let accepted = 0;
    const holds = (value) => {
      let limits;
      try {
        limits = parse(value);
      } catch (error) {
        return error instanceof RateLimitConfigError;
      }
      accepted++;
      const within = (figure, min, max) =>
        Number.isInteger(figure) && figure >= min && figure <= max;
      return limits.every(
        ([quota, window]) => within(quota, 0, 1e12) && within(window, 1, 732 * DAY),
      );
    };
    fc.assert(fc.property(input, holds), { ...SEEDED, numRuns: 5000 });
    expect(accepted).toBeGreaterThan(0);
  });

  // Backtracking over a million characters would run far past the test's timeout.
  it.each([' ', '1', '1,', '1.', 'a ', '/', '1m', 'per '])(
    'refuses a long run of %j in a short message',
    (unit) => {
      for (const length of [90, 490, 1_000_000])
        expect(() => parse(`1${unit.repeat(length / unit.length)}!`)).toThrow(/^.{1,900}$/);
    },
  );
});

it('reads back every duration that it writes', () => {
  const duration = fc.integer({ min: 1, max: 732 * DAY });
  fc.assert(
    fc.property(duration, (ms) => parseDuration(formatDuration(ms), 'window') === ms),
    SEEDED,
  );
});
