// Live changes lie over the options in a policy's code. `tiers` and `countries` change entry by entry.
import { isDeepStrictEqual } from 'node:util';
import { mistake } from '../util/errors.js';
import { isRecord, parseRecord, quoted, requireKnownFields } from '../util/parse-values.js';
import { tierName } from './parse/policy-fields.js';
import { LIVE_FIELDS, type PolicyChanges, type PolicyOptions } from './policy-options.js';

const CODE_FIELDS = ['by', 'skip', 'count', 'resetOnSuccess', 'perRoute', 'keepUsage'];
const BY_ENTRY = ['tiers', 'countries'];

type Fields = Record<string, unknown>;

function isByEntry(field: string, value: unknown): value is Fields {
  return BY_ENTRY.includes(field) && isRecord(value);
}

function entriesOf(value: unknown): [string, unknown][] {
  return isRecord(value) ? Object.entries(value) : [];
}

/** Keys that differ only in case are one entry, and the later spelling is kept. */
function mergeEntries(under: unknown, over: unknown): [string, unknown][] {
  const replaced = new Set(entriesOf(over).map(([key]) => tierName(key)));
  const kept = entriesOf(under).filter(([key]) => !replaced.has(tierName(key)));
  return [...kept, ...entriesOf(over)];
}

/** Gives a function that finds an entry by its key in any case, or else `null`. */
function entryFinder(entries: unknown): (key: string) => unknown {
  const byName = new Map(entriesOf(entries).map(([key, limit]) => [tierName(key), limit]));
  return (key) => byName.get(tierName(key)) ?? null;
}

/** A field as the history stores and shows it. */
function shownValue(options: PolicyOptions, field: string): unknown {
  const value = options[field as keyof PolicyOptions] ?? (field === 'mode' ? 'enforce' : null);
  return typeof value === 'function' ? '(function)' : JSON.parse(JSON.stringify(value));
}

/** The options that hold once `changes` are laid over the code's. */
export function withChanges(declared: PolicyOptions, changes: PolicyChanges): PolicyOptions {
  const options: Fields = { ...declared };
  for (const [field, value] of Object.entries(changes)) {
    if (isByEntry(field, value)) {
      const entries = mergeEntries(options[field], value);
      options[field] = Object.fromEntries(entries.filter(([, limit]) => limit !== null));
    } else if (value !== undefined) options[field] = value;
  }
  return options as unknown as PolicyOptions;
}

/** Joins earlier and later changes into one. */
export function addChanges(
  declared: PolicyOptions,
  earlier: PolicyChanges,
  later: PolicyChanges,
): PolicyChanges {
  const changes: Fields = { ...earlier };
  for (const [field, value] of Object.entries(later)) {
    if (isByEntry(field, value)) {
      // Entries that are added after the whole field was removed must not bring the code's back.
      const removed = changes[field] === null ? entriesOf(shownValue(declared, field)) : [];
      const under = changes[field] ?? Object.fromEntries(removed.map(([key]) => [key, null]));
      changes[field] = Object.fromEntries(mergeEntries(under, value));
    } else if (value !== undefined) changes[field] = value;
  }
  return changes;
}

/** The fields and entries that differ between a policy with the `earlier` and the `later` changes. */
export function difference(
  declared: PolicyOptions,
  earlier: PolicyChanges,
  later: PolicyChanges,
): Record<'before' | 'after', PolicyChanges> {
  const states = [withChanges(declared, earlier), withChanges(declared, later)];
  const [before, after]: Fields[] = [{}, {}];
  for (const field of Object.keys({ ...earlier, ...later })) {
    let values = states.map((state) => shownValue(state, field));
    if (BY_ENTRY.includes(field)) values = differingEntries(values[0], values[1]);
    if (!isDeepStrictEqual(values[0], values[1])) [before[field], after[field]] = values;
  }
  return { before, after };
}

function differingEntries(before: unknown, after: unknown): Fields[] {
  const finders = [entryFinder(before), entryFinder(after)];
  const keys = mergeEntries(before, after)
    .map(([key]) => key)
    .filter((key) => !isDeepStrictEqual(finders[0](key), finders[1](key)));
  return finders.map((find) => Object.fromEntries(keys.map((key) => [key, find(key)])));
}

export function checkChanges(changes: PolicyChanges, place: string): PolicyChanges {
  for (const [field, value] of Object.entries(parseRecord(changes, place))) {
    if (!CODE_FIELDS.includes(field) && typeof value !== 'function') continue;
    const fix = `only the code can set that. A live change takes plain values for ${quoted(LIVE_FIELDS)}.`;
    throw mistake(`${place}.${field}`, value, fix);
  }
  requireKnownFields(changes, place, LIVE_FIELDS);
  return changes;
}
