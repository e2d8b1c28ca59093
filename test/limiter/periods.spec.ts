import fc from 'fast-check';
import { MEAN_MONTH_MS } from '../../lib/calendar/periods';
import { parsePeriods } from '../../lib/policy/parse/dates';
import { atOnce, inTurn, passed, startLimiter, STORES } from '../support/app';
import { withPolicy } from './with-policy';

const DAY = 86_400_000;
const MONTH = 'calendar-month';
const iso = (time) => new Date(time).toJSON().slice(0, 16);
const inZone = (timeZone, anchor?) => ({ window: 'calendar-day', timeZone, anchor });

// prettier-ignore
const EDGES = [
  ['the 31st', { window: MONTH, anchor: new Date('2027-12-31T09:30Z') }, '2032-01-15',
    ['2032-01-31T09:30', '2032-02-29T09:30', '2032-03-31T09:30', '2032-04-30T09:30']],
  ['a leap day', { window: MONTH, anchor: '2028-02-29' }, '2030-02-01', ['2030-02-28T00:00', '2030-03-29T00:00']],
  ['an anchor still to come', { window: MONTH, anchor: '2040-05-10 08:00+02' }, '2030-01-01', ['2030-01-10T06:00']],
  ['weeks', { window: '7d', anchor: '2030-03-04', timeZone: 'America/New_York' }, '2030-03-05', ['2030-03-11T04:00']],
  ["a zone's months", { window: MONTH, timeZone: ' asia/kathmandu ' }, '2030-01-15', ['2030-01-31T18:15', '2030-02-28T18:15']],
  ['a short day', inZone('Europe/Berlin'), '2030-03-30', ['2030-03-30T23:00', '2030-03-31T22:00']],
  ['a long day', inZone('Europe/Berlin'), '2030-10-26', ['2030-10-26T22:00', '2030-10-27T23:00']],
  ['a skipped hour', inZone('Europe/Berlin', '2030-01-01T02:30'), '2030-03-30T12:00Z', ['2030-03-31T01:30', '2030-04-01T00:30']],
  ['a repeated hour', inZone('Europe/Berlin', '2030-01-01T02:30'), '2030-10-26T12:00Z', ['2030-10-27T00:30', '2030-10-28T01:30']],
  ['a skipped midnight', inZone('America/Sao_Paulo'), '2018-11-03T12:00Z', ['2018-11-04T03:00', '2018-11-05T02:00']],
  ['half an hour', inZone('Australia/Lord_Howe'), '2030-10-05', ['2030-10-05T13:30', '2030-10-06T13:00']],
  ['a skipped day', inZone('Pacific/Apia'), '2011-12-29T12:00Z', ['2011-12-30T10:00', '2011-12-31T10:00']],
];

describe.each(STORES)('periods on the %s store', (store) => {
  it.each(EDGES)('end on time with %s', async (_name, period, from, edges) => {
    const plan = () => ({ quota: 2, ...period });
    const { consume, clock, logs } = await withPolicy(store, { limit: '9/s', plan });
    clock.set(from);
    for (const edge of edges) {
      const {
        allowed,
        limits: [{ resetAt }],
      } = await consume(2);
      expect([allowed, iso(resetAt)]).toEqual([true, edge]);
      clock.set(resetAt - 1);
      expect(await consume(1)).toMatchObject({ allowed: false, retryAfterMs: 1 });
      clock.set(resetAt);
    }
    expect(logs.filter((line) => line.startsWith('warn'))).toEqual([]);
  });

  it('differ between the customers of one batch', async () => {
    const plan = ({ key }) => ({ quota: 1, window: MONTH, anchor: `2029-01-${key}` });
    const { consume } = await withPolicy(store, { limit: '9/s', plan });
    const decisions = await atOnce(10, (index) => consume(1, `${16 + index}`));
    expect(decisions.map(({ resetMs }) => resetMs / DAY)).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
  });

  it.each([
    ['today', { anchor: '2030-01-16T00:00Z' }, '2030-02-16T00:00'],
    ['just after the old end', { anchor: '2030-01-03' }, '2030-02-03T00:00'],
    ['tomorrow', { anchor: '2030-01-17' }, '2030-02-01T00:00'],
    ['a zone that is ahead', { timeZone: 'Europe/Berlin' }, '2030-02-01T00:00'],
    ['a zone that is behind', { timeZone: 'America/New_York' }, '2030-02-01T05:00'],
  ])('keep their usage when they move to %s', async (_name, moved, end) => {
    const { limiter, clock } = await withPolicy(store, { limit: `10/${MONTH}` });
    await limiter.consume('api', 'ann', { cost: 7 });
    clock.advance(DAY);
    const consume = () =>
      limiter.consume('api', 'ann', { limit: { quota: 10, window: MONTH, ...moved } });
    expect(passed(await inTurn(5, consume))).toBe(3);
    clock.set(Date.parse(`${end}Z`) - 1);
    expect(await consume()).toMatchObject({ allowed: false, retryAfterMs: 1 });
    clock.advance(1);
    expect(passed(await inTurn(12, consume))).toBe(10);
  });
});

describe('periods', () => {
  it('follow one another without a gap, in every zone', () => {
    const time = fc.integer({ min: Date.UTC(1990, 0), max: Date.UTC(2060, 0) });
    const zone = fc.constantFrom(...Intl.supportedValuesOf('timeZone'));
    const windows = fc.constantFrom(DAY, 7 * DAY, MEAN_MONTH_MS);
    const property = fc.property(time, time, zone, windows, (anchor, at, timeZone, window) => {
      const around = (moment) =>
        parsePeriods({ anchor: new Date(anchor), timeZone }, window, '').around(moment);
      const [before, start, end, after] = around(at);
      expect(start <= at && at < end).toBe(true);
      expect(Math.abs(end - start - window)).toBeLessThan(
        window === MEAN_MONTH_MS ? 3 * DAY : DAY / 4,
      );
      expect(around(start - 1).slice(1)).toEqual([before, start, end]);
      expect(around(end).slice(0, 3)).toEqual([start, end, after]);
      expect(around(anchor)[1]).toBe(anchor);
    });
    fc.assert(property, { seed: 31, numRuns: 500 });
  });

  it.each([
    [{ timeZone: 'Mars/Olympus' }, /limit\.timeZone.*Mars\/Olympus.*IANA/],
    [{ anchor: '2030-02-30' }, /limit\.anchor.*ISO text/],
    [{ anchor: '01/02/2030' }, /limit\.anchor.*ISO text/],
    [{ anchor: 1_893_456_000 }, /limit\.anchor.*give a Date/],
    [{ anchor: new Date(NaN) }, /limit\.anchor/],
    [{ anchor: '2030-01-01', window: '1h' }, /limit\.window.*whole days/],
    [{ anchor: '2030-01-01', window: '7d', algorithm: 'token-bucket' }, /always 'fixed-window'/],
  ])('stop start-up with %j', async (fields, message) => {
    const limit = { quota: 1, window: MONTH, ...fields };
    await expect(startLimiter({ policies: { api: { limit } } })).rejects.toThrow(message);
  });
});
