import { post } from './api.js';
import { badge, bar, byId, element, fill, fillOptions, onSubmit, quiet, reporting } from './dom.js';
import { count, duration, KINDS, overrideSummary, parseLimit } from './format.js';

const dialog = byId('caller');
const form = dialog.querySelector('form');
const fields = form.elements;
const tier = byId('tier').querySelector('select');
/** The policy and the caller that the dialog acts on, as given and as the limiter knows it. */
let subject;
let storeTime = 0;
let policies = [];

function usageRow({ quota, remaining, windowMs, resetMs }) {
  const used = quota - remaining;
  const span = windowMs > 0 ? `per ${duration(windowMs)}` : 'at once';
  return element(
    'li',
    {},
    element('span', { className: 'name' }, `${count(used)} of ${count(quota)} used, ${span}`),
    used > 0 && windowMs > 0 && quiet(`whole again in ${duration(resetMs)}`),
    bar(used, quota, remaining > 0 ? '' : 'refused'),
  );
}

function stateBadge({ allowed, retryAfterMs, limits }) {
  if (allowed) return badge(limits.length > 0 ? 'Allowed' : 'Not limited', 'allowed');
  return badge(retryAfterMs ? `Refused for ${duration(retryAfterMs)}` : 'Refused', 'refused');
}

function show({ policy, caller, override, decision }) {
  byId('caller-name').textContent = caller.label;
  fields.lift.hidden = !override;
  fill(
    byId('standing'),
    element(
      'p',
      { className: 'badges' },
      quiet(`${KINDS[caller.kind]} under ${policy}`),
      stateBadge(decision),
      override && badge(`Override: ${overrideSummary(override, storeTime)}`, 'accent'),
      decision.degraded && badge('Redis is down: this instance only', 'degraded'),
    ),
    element('ul', {}, ...decision.limits.map(usageRow)),
  );
}

async function act(path, extra) {
  const { policy, given, known } = subject;
  const caller = tier.value ? { ...known, tier: tier.value } : given;
  show(await post(path, { policy, caller, ...extra }));
}

function override(limit) {
  return act('overrides/set', { limit, for: fields.duration.value.trim() || undefined });
}

function on(event, control, action) {
  control.addEventListener(event, () => reporting(form.querySelector('.error'), action));
}

onSubmit(form, () => override(parseLimit(fields.limit.value)));
on('click', fields.ban, () => override('deny'));
on('click', fields.lift, () => act('overrides/remove'));
on('click', fields.forget, () => act('callers/reset'));
on('change', tier, () => act('callers/look-up'));
dialog.addEventListener('close', () => dialog.open || (subject = undefined));

/** Expiry times are on the store's clock, which the browser's may be far from. */
export function informCallerDialog(stats, latestPolicies) {
  storeTime = stats.at;
  policies = latestPolicies;
}

/** An id does not tell a caller's tier, so the operator can choose one. */
function offerTiers(policy, caller) {
  const tiers = Object.keys(policies.find(({ name }) => name === policy)?.options.tiers ?? {});
  const unchosen = caller.id ? 'the base limit (its tier is not known)' : 'its own tier';
  fillOptions(tier, [['', unchosen], ...tiers.map((name) => [name, `the tier ${name}`])]);
  tier.value = '';
  byId('tier').hidden = tiers.length === 0;
}

export async function openCaller(policy, caller) {
  const standing = await post('callers/look-up', { policy, caller });
  subject = { policy, given: caller, known: standing.caller };
  offerTiers(policy, caller);
  form.reset();
  form.querySelector('.error').textContent = '';
  show(standing);
  dialog.showModal();
}
