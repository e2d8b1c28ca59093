import { flood, startUp } from '../measures/requests.mjs';
import { BARE, DECISIONS, FLOOD, HOT, PEERS, REFUSALS, REQUESTS, RLF } from './terms.mjs';
import { RLF_BLOCK, SLUICE, sluiceWith, STACKED, THROTTLER, times } from './terms.mjs';

const algorithm = (name) => ({
  id: name,
  title: `Decisions, ${name}`,
  ...DECISIONS,
  entrants: [sluiceWith({ policy: { algorithm: name } }), ...PEERS],
});
const decisionsWith = (id, what, work) => ({ id, title: `Decisions, ${what}`, ...DECISIONS, work });

/** So few that each caller calls in every thirty-second part of the window. */
export const FULL_LOGS = { callers: 200, windows: [1] };
export const FILLS_LOGS = sluiceWith({ leadInMs: 1000 });

// prettier-ignore
export const FROM_CODE = [
  algorithm('sliding-window'),
  algorithm('token-bucket'),
  algorithm('fixed-window'),
  { ...decisionsWith('full-log', 'sliding-log with all its slots full', FULL_LOGS),
    entrants: [FILLS_LOGS, ...PEERS] },
  decisionsWith('by-ipv6', 'by IPv6 address', { by: 'ipv6' }),
  decisionsWith('by-user', 'by user', { by: 'user' }),
  decisionsWith('by-api-key', 'by API key', { by: 'apiKey' }),
  decisionsWith('by-own-key', "by a key of the app's own", { by: 'key' }),
  decisionsWith('in-flight-8', '8 in flight', { inFlight: 8 }),
  decisionsWith('in-flight-32', '32 in flight', { inFlight: 32 }),
  decisionsWith('in-flight-256', '256 in flight', { inFlight: 256 }),
  decisionsWith('in-flight-1024', '1,024 in flight', { inFlight: 1024 }),
  decisionsWith('callers-100', '100 callers', { callers: 100 }),
  decisionsWith('callers-100k', '100,000 callers', { callers: 100_000 }),
  decisionsWith('callers-1m', '1,000,000 callers', { callers: 1_000_000, windows: [3600] }),
  decisionsWith('cluster', 'Cluster of three masters', { store: 'cluster' }),
  decisionsWith('cluster-1024', 'Cluster, 1,024 in flight', { store: 'cluster', inFlight: 1024 }),
  decisionsWith('cluster-hot', 'Cluster, one hot caller', { store: 'cluster', ...HOT }),
  decisionsWith('in-process-stacked', 'in-process, three stacked limits',
    { store: 'memory', ...STACKED }),
  // The other two peers have no fallback.
  { ...decisionsWith('fallback', 'from the fallback, with Redis killed', { outage: true }),
    entrants: [SLUICE, RLF] },
];

const EXPRESS = { ...REQUESTS, entrants: [SLUICE, ...PEERS, BARE] };
const EDGE = { policies: { flood: { limit: '300/s' } }, edge: ['flood'] };
const GRAPHQL = { ...REQUESTS, entrants: [SLUICE, THROTTLER, BARE], target: times(0.5) };

// prettier-ignore
export const IN_APPS = [
  { id: 'express', title: 'CPU added to a request, Express',
    ...EXPRESS, work: { platform: 'express' } },
  { id: 'express-refused', title: 'CPU added to a refused request, Express',
    ...REFUSALS, work: { ...FLOOD, platform: 'express' },
    entrants: [SLUICE, ...PEERS, RLF_BLOCK, BARE] },
  { id: 'nest11-fastify', title: 'CPU added to a request, Nest 11, Fastify',
    ...REQUESTS, work: { nest: 11 }, target: times(0.5) },
  { id: 'nest11-express', title: 'CPU added to a request, Nest 11, Express',
    ...EXPRESS, work: { nest: 11, platform: 'express' } },
  { id: 'graphql-1', title: 'CPU added to a GraphQL request, one limited field',
    ...GRAPHQL, work: { fields: 1 } },
  { id: 'graphql-50', title: 'CPU added to a GraphQL request, 50 limited fields',
    ...GRAPHQL, work: { fields: 50, inFlight: 16 } },
  { id: 'flood-calls', title: 'Redis calls for 1,000 refused requests, one caller',
    measure: flood, figure: 'redisCalls', work: FLOOD,
    entrants: [SLUICE, THROTTLER, RLF, RLF_BLOCK] },
  { id: 'flood-calls-edge', title: 'The same, after passing an edge policy',
    measure: flood, figure: 'redisCalls', work: FLOOD, entrants: [sluiceWith({ options: EDGE })] },
  { id: 'start-up', title: 'Start-up with 2,000 limited routes',
    ...REQUESTS, measure: startUp, figure: 'startMs', work: { routes: 2000, callers: 1 } },
];
