// What an operator's change to a policy would do, and making it.
import { isDeepStrictEqual } from 'node:util';
import { ConflictException } from '@nestjs/common';
import type { Engine } from '../limiter/engine.js';
import { causeOf } from '../util/errors.js';
import { addChanges, checkChanges, difference, withoutCodeValues } from '../policy/changes.js';
import { isRecord, parseFields } from '../policy/parse/values.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import type { PolicyChanges } from '../policy/policy-options.js';
import type { Fields } from '../nest/guarded/requests.js';
import type { Operator } from './operator.js';

const MAX_PARTS_CHECKED = 100;

export type PolicyAction = 'set' | 'restore';

/** What is wrong with one field, or with one entry of it. */
interface Problem {
  readonly field: string;
  readonly key?: string;
  readonly message: string;
}

export type Preview = ReturnType<typeof difference> | { problems: Problem[] };

/** @param expected What the operator has seen, if the request says. */
export function requireUnchanged(present: unknown, expected: unknown): void {
  if (expected === undefined) return;
  if (isDeepStrictEqual(JSON.parse(JSON.stringify(present ?? null)), expected)) return;
  throw new ConflictException('Someone else has changed this meanwhile, so nothing was saved.');
}

/** As the API gives an override, or only its `limit` and `expiresAt`. */
export function expectedOverride(expected: unknown): unknown {
  if (expected === undefined || expected === null) return expected;
  const { limit, expiresAt } = parseFields(expected as Fields, 'expected', [
    'limit',
    'expiresAt',
    'caller',
  ]);
  return expiresAt === undefined || expiresAt === null ? { limit } : { limit, expiresAt };
}

function reviser(
  { name, code }: PolicyEntry,
  action: PolicyAction,
  changes: unknown,
): (earlier: PolicyChanges) => PolicyChanges {
  if (action === 'restore') return () => ({});
  const checked = checkChanges(changes as PolicyChanges, `The change to '${name}'`);
  return (earlier) => withoutCodeValues(code, addChanges(code, earlier, checked));
}

/** Tries each field and entry alone, so that a form can show every error beside its field. */
function problemsIn(entry: PolicyEntry, changes: Fields): Problem[] {
  const parts = Object.entries(changes).flatMap(
    ([field, value]): [string, string | undefined, unknown][] =>
      (field === 'tiers' || field === 'countries') && isRecord(value)
        ? Object.entries(value).map(([key, limit]) => [field, key, { [key]: limit }])
        : [[field, undefined, value]],
  );
  return parts.slice(0, MAX_PARTS_CHECKED).flatMap(([field, key, value]) => {
    try {
      entry.compile(reviser(entry, 'set', { [field]: value })(entry.changes));
      return [];
    } catch (error) {
      return { field, key, message: causeOf(error).replaceAll(`${entry.context.place}.`, '') };
    }
  });
}

export async function previewChange(
  entry: PolicyEntry,
  action: PolicyAction,
  changes: unknown,
  operator: Operator,
): Promise<Preview> {
  const requirePageKept = await operator.lockOutCheck(entry);
  const later = reviser(entry, action, changes)(entry.changes);
  try {
    requirePageKept({ policy: entry.compile(later) });
  } catch (error) {
    const problems = isRecord(changes) ? problemsIn(entry, changes) : [];
    if (problems.length > 0) return { problems };
    throw error;
  }
  return difference(entry.code, entry.changes, later);
}

export async function makeChange(
  { live }: Engine,
  entry: PolicyEntry,
  action: PolicyAction,
  { changes, expected, note }: Fields,
  operator: Operator,
): Promise<void> {
  const revise = reviser(entry, action, changes);
  const requirePageKept = await operator.lockOutCheck(entry);
  await live.changePolicy(entry, action, await operator.sign(note), (earlier) => {
    const later = revise(earlier);
    requirePageKept({ policy: entry.compile(later) });
    requireUnchanged(difference(entry.code, earlier, later).before, expected);
    return later;
  });
}
