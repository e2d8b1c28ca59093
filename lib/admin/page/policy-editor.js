import { post } from './api.js';
import { byId, onSubmit } from './dom.js';
import { limitText, parseLimit } from './format.js';

const dialog = byId('editor');
const form = dialog.querySelector('form');
/** The policy's name, and the text of each field when the editor opened. */
let opened;

function entriesText(entries) {
  return Object.entries(entries ?? {})
    .map(([name, limit]) => `${name} = ${limitText(limit)}`)
    .join('\n');
}

function entriesIn(text) {
  const lines = text.split('\n').filter((line) => line.trim() !== '');
  return new Map(
    lines.map((line) => {
      const [name, ...limit] = line.split('=');
      if (limit.length === 0) throw new Error(`'${line}' needs the form: name = limit.`);
      return [name.trim(), limit.join('=').trim()];
    }),
  );
}

/** The entries that differ, with `null` for those that were deleted. */
function changedEntries(text, textBefore) {
  const [now, before] = [entriesIn(text), entriesIn(textBefore)];
  // Tier and country names match whatever their case.
  const kept = new Set([...now.keys()].map((name) => name.toLowerCase()));
  const deleted = [...before.keys()].filter((name) => !kept.has(name.toLowerCase()));
  const edited = [...now].filter(([name, limit]) => limit !== before.get(name));
  return Object.fromEntries([
    ...deleted.map((name) => [name, null]),
    ...edited.map(([name, limit]) => [name, parseLimit(limit)]),
  ]);
}

const plain = { text: (value) => String(value ?? ''), parse: (text) => text.trim() || null };
const entries = { text: entriesText, parse: changedEntries };
const FIELDS = Object.entries({
  limit: { text: limitText, parse: parseLimit },
  mode: plain,
  tiers: entries,
  countries: entries,
  block: plain,
  nearLimit: { ...plain, parse: (text) => text.trim() !== 'false' && plain.parse(text) },
  exempt: plain,
});

// Only what was edited is sent, so that another operator's change to the rest is kept.
onSubmit(form, async () => {
  const changes = {};
  for (const [field, { parse }] of FIELDS) {
    const { value } = form.elements[field];
    if (value !== opened.texts[field]) changes[field] = parse(value, opened.texts[field]);
  }
  await post('policies/set', { policy: opened.name, changes });
  dialog.close();
});

export function openEditor({ name, mode, options }) {
  opened = { name, texts: {} };
  for (const [field, { text }] of FIELDS) {
    form.elements[field].value = text({ ...options, mode }[field]);
    opened.texts[field] = form.elements[field].value;
  }
  byId('editor-name').textContent = `Edit ${name}`;
  form.querySelector('.error').textContent = '';
  dialog.showModal();
}
