// Calls the running sample as each kind of caller, so that the admin page has something to show.
//   npm run traffic -- [seconds]
import { setTimeout as sleep } from 'node:timers/promises';
import { HOST, PORT } from './address.js';

const MAX_SECONDS = 300;
const SAMPLE = `http://${HOST}:${PORT}`;

interface Visitor {
  name: string;
  perSecond: number;
  path: string;
  request?: RequestInit;
}

const asFree = { headers: { 'x-api-key': 'free-key' } };
const asPro = { headers: { 'x-api-key': 'pro-key' } };
const guess = {
  method: 'POST',
  body: new URLSearchParams({ email: 'nobody@example.com', password: 'guess' }),
};

const VISITORS: Visitor[] = [
  { name: 'anonymous', perSecond: 3, path: '/proverbs' },
  { name: 'free', perSecond: 2, path: '/proverbs', request: asFree },
  { name: 'free, metered', perSecond: 2, path: '/search?q=water', request: asFree },
  { name: 'pro', perSecond: 9, path: '/proverbs', request: asPro },
  { name: 'password guesser', perSecond: 2, path: '/login', request: guess },
];

/** Sends at most `perSecond * seconds` requests, one at a time, and counts their statuses. */
async function visit({ perSecond, path, request }: Visitor, seconds: number): Promise<object> {
  const statuses: Record<number, number> = {};
  const end = performance.now() + seconds * 1000;
  for (let sent = 0; sent < perSecond * seconds && performance.now() < end; sent++) {
    const signal = AbortSignal.timeout(5000);
    const answer = await fetch(SAMPLE + path, { ...request, signal, redirect: 'error' });
    await answer.arrayBuffer();
    statuses[answer.status] = (statuses[answer.status] ?? 0) + 1;
    await sleep(1000 / perSecond);
  }
  return statuses;
}

function stop(message: string): never {
  console.error(message);
  process.exit(1);
}

const given = process.argv[2] ?? '60';
const seconds = Number(given);
if (!(seconds >= 1 && seconds <= MAX_SECONDS))
  stop(`The duration is '${given}': give seconds, from 1 to ${MAX_SECONDS}.`);

console.log(`Calling ${SAMPLE} for ${seconds} s. Answers by status:`);
Promise.all(VISITORS.map(async (visitor) => [visitor.name, await visit(visitor, seconds)])).then(
  (rows) => console.table(Object.fromEntries(rows)),
  () => stop(`The sample does not answer on ${SAMPLE}. Run npm start first, with the same PORT.`),
);
