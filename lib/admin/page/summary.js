import { badge, byId, element, fill, quiet } from './dom.js';
import { count } from './format.js';

function storeBadge({ store, state, cause }) {
  if (store === 'memory') return badge('In-process store', 'allowed');
  return state === 'up'
    ? badge('Redis is up', 'allowed')
    : badge(`Redis is down: ${cause}`, 'refused');
}

function total(label, text, tone = '') {
  return element('div', {}, element('dt', {}, label), element('dd', { className: tone }, text));
}

export function showSummary({ status, instances, traffic }) {
  const sum = (field) => traffic.reduce((all, point) => all + point[field], 0);
  const decisions = (label, result) => total(label, count(sum(result)), sum(result) ? result : '');
  const fleet = instances === 1 ? '1 instance' : `${instances} instances`;
  const covered = status.state === 'up' ? fleet : 'This instance only';
  fill(byId('health'), quiet(covered), storeBadge(status));
  fill(
    byId('totals'),
    decisions('Allowed', 'allowed'),
    decisions('Refused', 'refused'),
    decisions('Refused in shadow', 'shadow'),
    decisions('Decided without Redis', 'degraded'),
  );
}
