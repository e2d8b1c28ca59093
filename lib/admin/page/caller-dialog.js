import { post } from './api.js';
import { badge, bar, byId, element, fill, onSubmit, quiet, reporting } from './dom.js';
import { count, duration, KINDS, overrideSummary, parseLimit } from './format.js';

const dialog = byId('caller');
const form = dialog.querySelector('form');
const fields = form.elements;
/** The policy and the caller that the dialog acts on. */
let subject;
let storeTime = 0;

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
  show(await post(path, { ...subject, ...extra }));
}

function override(limit) {
  return act('overrides/set', { limit, for: fields.duration.value.trim() || undefined });
}

function onClick(control, action) {
  control.addEventListener('click', () => reporting(form.querySelector('.error'), action));
}

onSubmit(form, () => override(parseLimit(fields.limit.value)));
onClick(fields.ban, () => override('deny'));
onClick(fields.lift, () => act('overrides/remove'));
onClick(fields.forget, () => act('callers/reset'));
dialog.addEventListener('close', () => dialog.open || (subject = undefined));

/** Expiry times are on the store's clock, which the browser's may be far from. */
export function setStoreTime(at) {
  storeTime = at;
}

export async function openCaller(policy, caller) {
  const standing = await post('callers/look-up', { policy, caller });
  subject = { policy, caller };
  form.reset();
  form.querySelector('.error').textContent = '';
  show(standing);
  dialog.showModal();
}
