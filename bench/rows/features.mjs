import { longestScript, turns } from '../measures/decisions.mjs';
import { heapOverCallers, heapOverOutage, sweepStall } from '../measures/memory.mjs';
import { FILLS_LOGS, FULL_LOGS } from './breadth.mjs';
import { atMost, BARE, DECISIONS, reference, REQUESTS } from './terms.mjs';
import { SLUICE, sluiceWith, times } from './terms.mjs';

/** Decisions with a change, beside the same with `usual`. */
const varied = (change, usual) => ({
  ...DECISIONS,
  entrants: [sluiceWith(change), reference(usual)],
});
const alone = (measure, figure) => ({ measure, figure, entrants: [SLUICE] });

const LOGIN = { count: 'failures', resetOnSuccess: true, block: '1h' };

// prettier-ignore
export const FEATURES = [
  { id: 'calendar', title: 'Decisions with a calendar month stacked on the limit',
    ...varied({ calendar: 'calendar-month' }) },
  { id: 'settle', title: 'Reserve, then settle',
    ...varied({ call: 'settle', policy: {} }) },
  { id: 'login', title: 'CPU added to a successful login',
    ...REQUESTS, entrants: [sluiceWith({ policy: LOGIN }), reference(), BARE] },
  { id: 'concurrent', title: 'Take a concurrency slot, then release it',
    ...varied({ concurrent: true, call: 'release', policy: {} }) },
  { id: 'shadow', title: 'Decisions in shadow mode',
    ...varied({ policy: { mode: 'shadow' } }) },
  { id: 'off', title: 'Decisions with the policy off',
    ...varied({ policy: { mode: 'off' } }) },
  { id: 'acquire', title: 'Calls of acquire that need not wait',
    ...varied({ call: 'acquire' }) },
  { id: 'acquire-turns', title: 'Time over the ideal, 100 calls of acquire from two processes',
    ...alone(turns, 'overIdeal'), work: { quota: 50, windows: [1], burst: 1, calls: 100 },
    target: atMost(5) },
  { id: 'telemetry', title: 'Decisions with telemetry and Prometheus, against none',
    ...varied({ prometheus: true }, { options: { telemetry: false } }), target: times(0.9) },
  { id: 'overrides', title: 'Decisions with 100,000 overrides, against none',
    ...varied({ overrides: 100_000 }), work: { windows: [3600] }, target: times(0.9) },
];

const SWEEP = { ...alone(sweepStall), work: { store: 'memory', callers: 200_000, windows: [1] } };
const FLAT = { figure: 'totalCpu', target: times(1.2) };

// prettier-ignore
export const SCALE = [
  { id: 'flat-callers', title: 'CPU for a decision, 100,000 callers against 10,000',
    ...varied({ callers: 100_000 }), ...FLAT },
  { id: 'flat-policies', title: 'CPU for a decision, 100 policies against 10',
    ...varied({ policies: 100 }, { policies: 10 }), ...FLAT },
  { id: 'flat-routes', title: 'CPU added to a request, 500 routes against 50',
    ...REQUESTS, work: { routes: 500 }, target: FLAT.target,
    entrants: [SLUICE, reference({ routes: 50 }), BARE,
      { ...BARE, name: 'no limiter, reference', work: { routes: 50 } }] },
  { id: 'script', title: 'Longest script call, 1,024 in flight',
    ...alone(longestScript, 'longestMs'), work: { inFlight: 1024 }, target: atMost(2) },
  { id: 'script-full-log', title: 'Longest script call, 1,024 in flight, full logs',
    ...alone(longestScript, 'longestMs'), work: { ...FULL_LOGS, inFlight: 1024 },
    entrants: [FILLS_LOGS], target: atMost(2) },
  { id: 'sweep', title: 'Longest step of the sweep of 200,000 counters',
    ...SWEEP, figure: 'longestMs', target: atMost(2) },
  { id: 'sweep-gap', title: 'Longest gap in the event loop during that sweep, from any cause',
    ...SWEEP, figure: 'gapMs' },
  { id: 'heap-million', title: 'Heap growth from 500,000 to 1,000,000 callers, on Redis',
    ...alone(heapOverCallers, 'heapGrowth'),
    work: { callers: 1_000_000, quota: 100, prometheus: true }, target: atMost(10) },
  { id: 'heap-outage', title: 'Heap growth in the second minute of an outage under load',
    ...alone(heapOverOutage, 'heapGrowth'), work: { outage: true }, target: atMost(10) },
];
