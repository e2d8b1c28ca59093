import { isDeepStrictEqual } from 'node:util';
import { mistake } from '../util/errors.js';
import { tierName } from './parse/policy-fields.js';
import { isRecord, parseFields, parseRecord, quoted } from './parse/values.js';
import { LIVE_FIELDS, type PolicyChanges, type PolicyOptions } from './policy-options.js';

const CODE_FIELDS = ['by', 'skip', 'count', 'resetOnSuccess', 'perRoute'];

type Fields = Record<string, unknown>;

/** Keys that differ only in case are one entry, and the later spelling is kept. */
function mergeEntries(under: unknown, over: Fields, keepNulls: boolean): Fields {
  const replaced = new Set(Object.keys(over).map(tierName));
  const kept = Object.entries(isRecord(under) ? under : {}).filter(
    ([key]) => !replaced.has(tierName(key)),
  );
  return Object.fromEntries(
    [...kept, ...Object.entries(over)].filter(([, value]) => keepNulls || value !== null),
  );
}

function merge(under: Fields, over: Fields, keepNulls: boolean): Fields {
  const merged = { ...under };
  for (const [field, value] of Object.entries(over)) {
    if (value === undefined) continue;
    const byEntry = isByEntry(field) && isRecord(value);
    merged[field] = byEntry ? mergeEntries(under[field], value, keepNulls) : value;
  }
  return merged;
}

/** The options that hold once `changes` are laid over the code's. */
export function withChanges(code: PolicyOptions, changes: PolicyChanges): PolicyOptions {
  return merge(code as unknown as Fields, changes, false) as unknown as PolicyOptions;
}

/** Earlier and later changes as one. */
export function addChanges(
  code: PolicyOptions,
  earlier: PolicyChanges,
  later: PolicyChanges,
): PolicyChanges {
  const spelledOut: Fields = { ...earlier };
  for (const field of ['tiers', 'countries'] as const) {
    // Entries added after the whole field was taken away must not bring the code's back.
    if (earlier[field] === null && later[field]) {
      spelledOut[field] = Object.fromEntries(
        Object.keys(code[field] ?? {}).map((key) => [key, null]),
      );
    }
  }
  return merge(spelledOut, later, true);
}

/** A value as it can be stored and shown. */
function plain(value: unknown): unknown {
  return typeof value === 'function' ? '(function)' : JSON.parse(JSON.stringify(value ?? null));
}

function isByEntry(field: string): boolean {
  return field === 'tiers' || field === 'countries';
}

/** What `options` have for just the fields and entries that `like` names. */
export function valuesLike(options: PolicyOptions, like: PolicyChanges): PolicyChanges {
  const fields = Object.entries(like).map(([field, wanted]) => {
    const value = plain(
      field === 'mode' ? (options.mode ?? 'enforce') : options[field as keyof PolicyOptions],
    );
    if (!isByEntry(field) || !isRecord(wanted)) return [field, value];
    const known = new Map(
      Object.entries(value ?? {}).map(([key, limit]) => [tierName(key), limit]),
    );
    const entries = Object.keys(wanted).map((key) => [key, known.get(tierName(key)) ?? null]);
    return [field, Object.fromEntries(entries)];
  });
  return Object.fromEntries(fields);
}

/** The fields and entries of `one` to which `other` gives another value. */
function unlike(one: PolicyChanges, other: PolicyChanges): PolicyChanges {
  const differing = (own: Fields, others: Fields, isTop: boolean): Fields =>
    Object.fromEntries(
      Object.entries(own).flatMap(([key, value]) => {
        const counterpart = others[key];
        if (isDeepStrictEqual(value, counterpart)) return [];
        const byEntry = isTop && isByEntry(key) && isRecord(value) && isRecord(counterpart);
        return [[key, byEntry ? differing(value, counterpart, false) : value]];
      }),
    );
  return differing(one, other, true);
}

/** Leaves out what only repeats the code, so that the next deploy decides about it again. */
export function withoutCodeValues(code: PolicyOptions, changes: PolicyChanges): PolicyChanges {
  return unlike(changes, valuesLike(code, changes));
}

/** What differs between a policy with the `earlier` changes and with the `later` ones. */
export function difference(
  code: PolicyOptions,
  earlier: PolicyChanges,
  later: PolicyChanges,
): Record<'before' | 'after', PolicyChanges> {
  const states = [withChanges(code, earlier), withChanges(code, later)];
  const named: Fields = { ...earlier, ...later };
  for (const field of ['tiers', 'countries'] as const)
    if (field in named) named[field] = mergeEntries(states[0][field], states[1][field] ?? {}, true);
  const [before, after] = states.map((state) => valuesLike(state, named));
  return { before: unlike(before, after), after: unlike(after, before) };
}

export function checkChanges(changes: PolicyChanges, place: string): PolicyChanges {
  for (const [field, value] of Object.entries(parseRecord(changes, place))) {
    if (CODE_FIELDS.includes(field) || typeof value === 'function') {
      throw mistake(
        `${place}.${field}`,
        value,
        `only the code can set that. A live change takes plain values for ${quoted(LIVE_FIELDS)}.`,
      );
    }
  }
  parseFields(changes, place, LIVE_FIELDS);
  return changes;
}
