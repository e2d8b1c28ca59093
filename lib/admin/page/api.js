import { signal } from '@preact/signals';
import { createContext } from 'preact';
import { useEffect, useState } from 'preact/hooks';

// The origin is spelled out, since fetch rejects a page address that holds a user and password.
const BASE = `${location.origin}${location.pathname.replace(/\/+$/, '')}/api/`;
const TIMEOUT_MS = 15_000;
const REFRESH_MS = 2000;

/** Raising it makes every poll refresh at once. */
const revision = signal(0);
document.addEventListener('visibilitychange', () => revision.value++);

/** The latest `{ data, error }` of the `overview` route. */
export const Overview = createContext({});

/** The API's errors name its own fields. The page has other labels for some. */
const LABELS = {
  "The override's for": 'The duration',
  "The override's limit": 'The limit',
  "The caller's id": 'The id',
  "The caller's ip": 'The address',
  "The caller's country": 'The country',
};

function inPageWords(message) {
  return message.replace(/^The \w+'s \w+/, (field) => LABELS[field] ?? field);
}

/** Sends a GET, or a POST if there is a body. An error carries the response's `status`. */
export async function request(path, body) {
  const headers = { 'Content-Type': 'application/json' };
  const options = body && { method: 'POST', headers, body: JSON.stringify(body) };
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(BASE + path, { ...options, signal }).catch(() => {
    throw new Error('The app does not answer.');
  });
  const { ok, status } = response;
  const answer = await response.json().catch(() => undefined);
  if (ok && answer) return answer;
  const message = answer?.message ?? `The app answered with status ${status}.`;
  throw Object.assign(new Error(inPageWords(String(message))), { status });
}

/** Sends a change, and then refreshes the page. An error says whether it `mayBeSaved` all the same. */
export function change(path, body) {
  return request(path, body)
    .catch((error) => {
      const isRefused = error.status >= 400 && error.status < 500;
      throw Object.assign(error, { mayBeSaved: !isRefused });
    })
    .finally(() => revision.value++);
}

/** Polls a route while the tab is visible. After a failure, `data` stays and `error` is set. */
export function usePolling(path, body, initialData) {
  const [state, setState] = useState({ data: initialData });
  useEffect(() => {
    let isStopped = false;
    async function refresh() {
      if (isStopped || document.hidden) return;
      const update = await request(path, body).then(
        (data) => ({ data }),
        ({ message }) => ({ error: `Not up to date. ${message}` }),
      );
      // A response from before a change would put the old values back.
      if (!isStopped) setState(({ data }) => ({ data, ...update }));
      setTimeout(refresh, REFRESH_MS);
    }
    refresh();
    return () => (isStopped = true);
  }, [revision.value]);
  return state;
}
