// The words that rows are written in. A row is
//   { id, title, measure, work, entrants, figure, against?, target? }
// Its first entrant is the one being judged, against the best of the others or of `against`.
// Rows with the same measure, work and entrants are read from one trial.
import { decisions } from '../measures/decisions.mjs';
import { requests } from '../measures/requests.mjs';

export const SLUICE = { name: 'sluice', library: 'sluice' };
export const THROTTLER = { name: 'throttler', library: 'throttler' };
export const RLF = { name: 'RLF', library: 'flexible' };
export const RLF_BLOCK = {
  name: 'RLF + block',
  library: 'flexible',
  work: { blockInMemory: true },
};
export const ERL = { name: 'ERL', library: 'express-rate-limit' };
export const BARE = { name: 'no limiter', library: 'bare' };
export const PEERS = [THROTTLER, RLF, ERL];

export const sluiceWith = (work) => ({ ...SLUICE, work });

/** This library again, under a prefix of its own, as the measure of a variation. */
export const reference = (work = {}) => ({
  name: 'reference',
  library: 'sluice',
  work: { ...work, options: { prefix: 'rf', ...work.options } },
});

export const FIGURES = {
  rate: { unit: '/s', higherIsBetter: true },
  addedCpu: { unit: ' µs' },
  totalCpu: { unit: ' µs' },
  redisCpu: { unit: ' µs' },
  redisCalls: { unit: '' },
  addedP99: { unit: ' ms' },
  longestMs: { unit: ' ms' },
  gapMs: { unit: ' ms' },
  startMs: { unit: ' ms' },
  bytes: { unit: ' B' },
  heap: { unit: ' MB' },
  heapGrowth: { unit: '%' },
  overIdeal: { unit: '%' },
};

/** A target for our figure over the other's: a floor for a rate, a ceiling for a cost. */
export const times = (ratio) => ({ ratio });
/** A ceiling for our figure itself. */
export const atMost = (value) => ({ value });

export const DECISIONS = { measure: decisions, figure: 'rate', entrants: [SLUICE, ...PEERS] };

/** ERL is Express middleware, so it has no place on Fastify. */
export const REQUESTS = {
  measure: requests,
  figure: 'addedCpu',
  entrants: [SLUICE, THROTTLER, RLF, BARE],
};

export const HOT = { callers: 1, quota: 1e9 };
export const STACKED = { windows: [60, 3600, 86_400] };
export const FLOOD = { refused: true, callers: 1, quota: 5, windows: [3600] };

export const REFUSALS = {
  ...REQUESTS,
  work: FLOOD,
  entrants: [SLUICE, THROTTLER, RLF, RLF_BLOCK, BARE],
};
