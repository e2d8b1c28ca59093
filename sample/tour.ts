import { adminLink } from './admin-page.js';
import { ADMIN_TOKEN } from './admin-token.guard.js';
import { ANONYMOUS_QUOTA } from './rate-limits.js';

/** What to try, as lines to paste into a shell. */
export function tour(url: string): string {
  const { port } = new URL(url);
  return `
The sample is listening on ${url}

A 200 with quota headers:
  curl -i ${url}/proverbs

Anonymous callers get ${ANONYMOUS_QUOTA} a minute, so this ends in a 429:
  curl -s -w ' %{http_code}\\n' '${url}/proverbs?try=[1-${ANONYMOUS_QUOTA}]'

Organisations on a plan get more, and a quota for each billing month:
  curl -H 'x-api-key: free-key' ${url}/usage
  curl -H 'x-api-key: pro-key' ${url}/usage

A top-up, delivered twice and granted once:
  curl -d 'id=payment-1&org=hobby&calls=500' '${url}/top-ups?token=${ADMIN_TOKEN}&try=[1-2]'

A metered route, which charges for the words that it sends:
  curl -i -H 'x-api-key: free-key' '${url}/search?q=water'

A metered stream. Leave early, and it charges only for what was sent:
  curl -N -H 'x-api-key: free-key' ${url}/recital

A login that blocks after three wrong passwords (the right one is sesame):
  curl -s -w ' %{http_code}\\n' -d 'email=free@example.com&password=guess' '${url}/login?try=[1-4]'

GraphQL, on the same quota as REST:
  curl -i -H 'x-api-key: free-key' -H 'content-type: application/json' -d '{"query":"{ proverbs }"}' ${url}/graphql

What the organisation has used, by day:
  curl -H 'x-api-key: free-key' ${url}/usage/days

A socket.io gateway on the same port answers the message 'proverb', 3 times a minute.

The admin page:
  ${adminLink(url)}

For some traffic to look at there, in another terminal:
  ${port === '3000' ? '' : `PORT=${port} `}npm run traffic
`;
}
