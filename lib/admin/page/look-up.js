import { openCaller } from './caller-dialog.js';
import { byId, fillOptions, onSubmit } from './dom.js';
import { KINDS } from './format.js';

const form = byId('look-up');
const { policy, kind, caller } = form.elements;
let policies = [];

/** What the chosen policy counts by. Every policy falls back on the address. */
function kindsOffered() {
  const { by = 'ip' } = policies.find(({ name }) => name === policy.value)?.options ?? {};
  const names = String(by)
    .replaceAll('(function)', 'key')
    .replace(/[\s_-]/g, '')
    .toLowerCase();
  const kinds = names
    .split(/[,;]/)
    .flatMap((name) => Object.keys(KINDS).filter((known) => known.toLowerCase() === name));
  return isShared(kinds[0]) ? kinds : [...new Set([...kinds, 'ip'])];
}

function isShared(name) {
  return name === 'server' || name === 'global';
}

function showFields() {
  fillOptions(kind, [...kindsOffered().map((name) => [name, KINDS[name]]), ['id', 'Caller id']]);
  const type = kind.value === 'apiKey' ? 'password' : 'text';
  // A change of kind must not uncover a key that has been typed.
  if (caller.type === 'password' && type === 'text') caller.value = '';
  Object.assign(caller, { type, required: true, disabled: isShared(kind.value) });
}

function typedCaller() {
  const text = caller.value.trim();
  if (kind.value === 'key') return text;
  return isShared(kind.value) ? {} : { [kind.value]: text };
}

form.addEventListener('change', showFields);
onSubmit(form, async () => {
  await openCaller(policy.value, typedCaller());
  if (caller.type === 'password') caller.value = '';
});

export function showLookUp(latest) {
  policies = latest;
  fillOptions(
    policy,
    policies.map(({ name }) => [name, name]),
  );
  showFields();
}
