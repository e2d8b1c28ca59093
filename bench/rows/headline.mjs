import { heap, heapOverCallers, redisBytes } from '../measures/memory.mjs';
import { latency } from '../measures/requests.mjs';
import { atMost, DECISIONS, ERL, HOT, PEERS, REFUSALS, REQUESTS, RLF } from './terms.mjs';
import { SLUICE, sluiceWith, STACKED, THROTTLER, times } from './terms.mjs';

const IN_PROCESS = { ...DECISIONS, work: { store: 'memory' } };
const BYTES = { ...DECISIONS, measure: redisBytes, figure: 'bytes' };
const ONE_HIT = { callers: 25_000, quota: 100 };

/** The rows of `--quick`. */
// prettier-ignore
export const HEADLINE = [
  { id: 'decisions', title: 'Decisions, 64 in flight, 10,000 callers',
    ...DECISIONS, target: times(2) },
  { id: 'hot', title: 'Decisions, one hot caller',
    ...DECISIONS, work: HOT, target: times(5) },
  { id: 'stacked', title: 'Decisions, three stacked limits',
    ...DECISIONS, work: STACKED, target: times(3) },
  { id: 'in-flight-1', title: 'Decisions, one in flight',
    ...DECISIONS, work: { inFlight: 1 }, target: times(0.8) },
  { id: 'in-process', title: "In-process store, against ERL's bare counter",
    ...IN_PROCESS, against: [ERL], target: times(1) },
  { id: 'in-process-rlf', title: 'In-process store, against RLF',
    ...IN_PROCESS, against: [RLF], target: times(2) },
  { id: 'fastify', title: 'CPU added to a request, Fastify',
    ...REQUESTS, target: times(0.5) },
  { id: 'refused', title: 'CPU added to a refused request, Fastify',
    ...REFUSALS, target: times(0.5) },
  { id: 'refused-no-block', title: 'CPU added to a refused request, without RLF + block',
    ...REFUSALS, against: [THROTTLER, RLF], target: times(0.5) },
  { id: 'refused-redis', title: 'Redis CPU for a refused request',
    ...REFUSALS, figure: 'redisCpu', target: times(1 / 50) },
  { id: 'refused-redis-no-block', title: 'Redis CPU for a refused request, without RLF + block',
    ...REFUSALS, figure: 'redisCpu', against: [THROTTLER, RLF], target: times(1 / 50) },
  { id: 'lease', title: 'Decisions, one hot caller with a lease',
    ...DECISIONS, work: HOT, entrants: [sluiceWith({ policy: { lease: true } }), ...PEERS],
    target: times(15) },
  { id: 'bytes', title: 'Redis bytes for a caller with one hit',
    ...BYTES, work: ONE_HIT, target: atMost(170) },
  { id: 'bytes-stacked', title: 'Redis bytes for three limits, against ERL',
    ...BYTES, work: { ...ONE_HIT, ...STACKED }, against: [ERL], target: times(0.7) },
  { id: 'heap', title: 'Heap at 200,000 callers, in-process store',
    ...DECISIONS, measure: heap, figure: 'heap',
    work: { store: 'memory', callers: 200_000, quota: 100 }, target: atMost(44) },
  { id: 'heap-cap', title: 'Heap growth from 500,000 to 1,000,000 callers, in-process store',
    measure: heapOverCallers, figure: 'heapGrowth', entrants: [SLUICE],
    work: { store: 'memory', callers: 1_000_000, quota: 100, evicts: true }, target: atMost(10) },
  { id: 'latency', title: "Latency added at p99, at half the app's top rate",
    ...REQUESTS, measure: latency, figure: 'addedP99', target: atMost(1) },
];
