import { post } from './api.js';
import { badge, button, byId, element, fillList, quiet, reporting } from './dom.js';
import { count, limitSummary } from './format.js';
import { openEditor } from './policy-editor.js';

const MODE_TONES = { enforce: 'allowed', shadow: 'shadow', off: '' };
let latest = [];

function actions({ name, mode }, changed) {
  const action = (text, run) =>
    button(`${text} ${name}`, '', () => reporting(byId('trouble'), run), text);
  const switchTo = (next) => post('policies/set', { policy: name, changes: { mode: next } });
  return element(
    'span',
    { className: 'actions' },
    changed && action('Restore', () => post('policies/restore', { policy: name })),
    mode === 'enforce'
      ? action('Shadow', () => switchTo('shadow'))
      : action('Enforce', () => switchTo('enforce')),
    action('Edit', () => openEditor(latest.find((policy) => policy.name === name))),
  );
}

function policyRow(policy, counts) {
  const { name, mode, options, changes } = policy;
  const changed = Object.keys(changes).length > 0;
  const extras = Object.entries({ ...options.tiers, ...options.countries }).map(
    ([key, limit]) => `${key}: ${limitSummary(limit)}`,
  );
  const results = Object.entries(counts ?? {})
    .filter(([, decisions]) => decisions > 0)
    .map(([result, decisions]) => `${count(decisions)} ${result}`);
  return element(
    'li',
    {},
    element(
      'span',
      { className: 'badges' },
      element('b', {}, name),
      badge(mode, MODE_TONES[mode]),
      changed && badge('changed', 'accent'),
    ),
    element(
      'span',
      { className: 'limits' },
      `${limitSummary(options.limit)} by ${[options.by ?? 'ip'].flat().join(', ')}`,
      quiet(extras.join(' · ')),
    ),
    quiet(results.join(' · ') || 'No traffic'),
    actions(policy, changed),
  );
}

export function showPolicies(policies, stats) {
  latest = policies;
  const counts = new Map(stats.policies.map((activity) => [activity.policy, activity.counts]));
  const rows = policies.map((policy) => policyRow(policy, counts.get(policy.name)));
  fillList(byId('policies'), rows, 'The app has no policies.');
}
