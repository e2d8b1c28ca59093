// The origin is spelled out, since fetch refuses a page address that holds a user and password.
const BASE = `${location.origin}${location.pathname.replace(/\/+$/, '')}/api/`;
const TIMEOUT_MS = 15_000;

async function call(path, options) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(BASE + path, { ...options, signal }).catch(() => {
    throw new Error('The app does not answer.');
  });
  const body = await response.json().catch(() => undefined);
  if (response.ok && body) return body;
  throw new Error(body?.message ?? `The app answered with status ${response.status}.`);
}

export function get(path) {
  return call(path);
}

/** Tells the page through a `changed` event that what it shows may be out of date. */
export async function post(path, body) {
  const headers = { 'Content-Type': 'application/json' };
  const answer = await call(path, { method: 'POST', headers, body: JSON.stringify(body) });
  dispatchEvent(new Event('changed'));
  return answer;
}
