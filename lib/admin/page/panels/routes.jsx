import { useEffect, useState } from 'preact/hooks';
import { request } from '../api.js';
import { count, summary } from '../format.js';
import { Search } from '../ui/form.jsx';
import { Badge, Line, ListPanel, Quiet } from '../ui/widgets.jsx';

const MAX_ROWS = 200;

/** Why a route has no limit of its own in force, if it has none. */
function markOf({ policies, skipped }) {
  const own = policies.filter(({ edge }) => !edge);
  const isLimit = ({ limits, tiers, plan }) => limits[0] !== 'unlimited' || tiers || plan;
  if (own.some((policy) => policy.mode === 'enforce' && isLimit(policy))) return undefined;
  if (skipped) return { tone: 'secondary', text: 'Skipped' };
  return own.length > 0
    ? { tone: 'warning', text: 'No limit in force' }
    : { tone: 'danger', text: 'No limit' };
}

function policyText({ name, limits, mode, edge }) {
  const notes = [edge && 'edge', mode !== 'enforce' && mode].filter(Boolean).join(', ');
  return `${name}: ${summary(limits)}${notes && ` (${notes})`}`;
}

export function Routes({ policies }) {
  const [routes, setRoutes] = useState([]);
  const [error, setError] = useState();
  const [filter, setFilter] = useState('');
  // The routes change only when a policy does.
  useEffect(() => {
    request('routes').then(setRoutes, ({ message }) => setError(message));
  }, [JSON.stringify(policies)]);

  const all = routes.map((route) => {
    const details = [route.handler, ...route.policies.map(policyText)].join(' · ');
    return { name: `${route.method} ${route.path}`, details, mark: markOf(route) };
  });
  const found = all.filter(({ name, details, mark }) =>
    `${name} ${details} ${mark?.text ?? ''}`.toLowerCase().includes(filter.trim().toLowerCase()),
  );
  const rows = found.slice(0, MAX_ROWS).map(({ name, details, mark }) => (
    <Line as="li" class="border-top py-1">
      <b>{name}</b>
      {mark && <Badge tone={mark.tone}>{mark.text}</Badge>}
      <Quiet>{details}</Quiet>
    </Line>
  ));
  if (found.length > MAX_ROWS) rows.push(<li>There are more. Search to see them.</li>);
  const unlimited = all.filter(({ mark }) => mark && mark.text !== 'Skipped').length;
  const search = (
    <Search
      label="Search the routes"
      placeholder="path, policy or 'no limit'"
      class="w-50"
      onSearch={setFilter}
    />
  );
  const title = unlimited ? `Routes: ${count(unlimited)} with no limit` : 'Routes';
  return (
    <ListPanel
      id="routes"
      title={title}
      control={search}
      rows={rows}
      empty={error ?? 'No such route.'}
    />
  );
}
