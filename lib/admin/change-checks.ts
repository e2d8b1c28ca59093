// Checks an operator's change: that it is valid, and that nobody else has changed the value first.
import { ConflictException } from '@nestjs/common';
import { isDeepStrictEqual } from 'node:util';
import { digest, type Identity } from '../model/identity.js';
import type { Fields } from '../nest/protected-api/requests.js';
import { addChanges, checkChanges, difference } from '../policy/changes.js';
import type { History, OverrideState } from '../policy/history.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import type { PolicyChanges } from '../policy/policy-options.js';
import { causeOf } from '../util/errors.js';
import { isRecord, parseFields } from '../util/parse-values.js';

const MAX_PARTS_CHECKED = 100;
/** An override's end and the time of its entry come from two readings of the clock. */
const SAME_LENGTH_MS = 500;

/** `expected` is the value that the operator last saw. Without it, any value passes. */
export function requireUnchanged(present: unknown, expected: unknown): void {
  if (expected === undefined) return;
  if (isDeepStrictEqual(JSON.parse(JSON.stringify(present ?? null)), expected)) return;
  throw new ConflictException('This has changed since you saw it, so nothing was saved.');
}

/** Stands for all of a policy's live changes. */
export function revisionOf(changes: PolicyChanges): string {
  return digest(JSON.stringify(changes));
}

/** Whether this override is in force already. Only the history knows for how long it was given. */
export async function isSaved(
  history: History,
  { name }: PolicyEntry,
  { id }: Identity,
  wanted: OverrideState | undefined,
): Promise<boolean> {
  const now = history.clock();
  const [latest] = await history.read(
    1,
    ({ policy, caller, action }) =>
      policy === name && caller?.id === id && /override/i.test(action),
  );
  const saved = latest?.action === 'override' ? latest.after : undefined;
  if (!saved || !wanted || !isDeepStrictEqual(saved.limit, wanted.limit)) return false;
  if (!saved.expiresAt || !wanted.expiresAt) return saved.expiresAt === wanted.expiresAt;
  const gap = saved.expiresAt - latest.at - (wanted.expiresAt - now);
  return saved.expiresAt > now && Math.abs(gap) < SAME_LENGTH_MS;
}

/** Turns an override as the API gives it into the form in which it is stored. */
export function expectedOverride(expected: unknown): unknown {
  if (expected === undefined || expected === null) return expected;
  const fields = ['limit', 'expiresAt', 'caller'];
  const { limit, expiresAt = null } = parseFields(expected as Fields, 'expected', fields);
  return expiresAt === null ? { limit } : { limit, expiresAt };
}

/**
 * A policy's live changes once `changes` are added to the `earlier` ones. Those that only repeat the
 * code are dropped, so that the next deploy can change them. Throws if they are not valid.
 */
export function revised(
  entry: PolicyEntry,
  earlier: PolicyChanges,
  changes: unknown,
): PolicyChanges {
  const checked = checkChanges(changes as PolicyChanges, `The change to '${entry.name}'`);
  const all = addChanges(entry.declared, earlier, checked);
  entry.compile(all);
  return difference(entry.declared, {}, all).after;
}

/** Tries each field, tier and country alone, so that a form can show every error beside its input. */
export function problemsIn(entry: PolicyEntry, changes: unknown): object[] {
  const parts = Object.entries(checkChanges(changes as PolicyChanges, 'The change')).flatMap(
    ([field, value]): [string, unknown, string?][] => {
      const hasKeys = (field === 'tiers' || field === 'countries') && isRecord(value);
      if (!hasKeys) return [[field, value]];
      return Object.entries(value).map(([key, limit]) => [field, { [key]: limit }, key]);
    },
  );
  return parts.slice(0, MAX_PARTS_CHECKED).flatMap(([field, value, key]) => {
    try {
      revised(entry, entry.changes, { [field]: value });
      return [];
    } catch (error) {
      return { field, key, message: causeOf(error).replaceAll(`${entry.context.place}.`, '') };
    }
  });
}
