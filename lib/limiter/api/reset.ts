// Resets a caller's usage, and keeps the erased figures in the history.
import type { GivenCaller } from '../../callers/given-caller.js';
import { isShort, NO_RULE } from '../../model/limit.js';
import type { Binding } from '../../policy/binding.js';
import { parseChangeOptions, type ChangeOptions } from '../../policy/history.js';
import { Check } from '../../stores/check.js';
import { redisDidNot } from '../../util/errors.js';
import { optional, parseChoice, parseFields } from '../../util/parse-values.js';
import type { Engine } from '../engine.js';
import type { PolicyCheck } from '../request/policy-check.js';

type Parts = Pick<Engine, 'checkFactory' | 'counters' | 'store' | 'ledger' | 'history'>;

/** Options of `RateLimiter.reset`. */
export interface ResetOptions extends ChangeOptions {
  /** With `'short'`, limits of a day or more keep their usage, and so does a billing period. */
  only?: 'short' | null;
}

/** What each limit holds, over all of a caller's routes. */
function usedIn(checks: readonly PolicyCheck[], only?: 'short'): { name: string; used: number }[] {
  const byId = new Map<number, { name: string; used: number }>();
  for (const { rule, outcomes } of checks) {
    outcomes.forEach(({ name, used }, position) => {
      const limit = rule.limits[position];
      const isShown = position < outcomes.length - rule.unshown;
      if ((only && !isShort(limit)) || (!isShown && used === 0)) return;
      byId.set(limit.id, { name, used: used + (byId.get(limit.id)?.used ?? 0) });
    });
  }
  return [...byId.values()];
}

export async function resetUsage(
  { checkFactory, counters, store, ledger, history }: Parts,
  binding: Binding,
  source: GivenCaller,
  options: ResetOptions,
): Promise<void> {
  const given = parseFields(options, 'the options of reset', ['only', 'author', 'note']);
  const only = optional(given.only, (value) =>
    parseChoice(value, "The option 'only'", ['short'] as const),
  );
  const signed = parseChangeOptions({ author: given.author, note: given.note });
  const { entry } = binding;
  const identity = await source.identityUnder({ entry });
  const checks = await checkFactory.forAllRoutes(binding, source);
  await Promise.all(checks.map(async (check) => check.deniedMs || store.peek(check)));
  const resets = [entry.prefix, ...entry.routePrefixes].map(async (prefix) => {
    const check = new Check(counters.of(prefix, identity), NO_RULE, 0);
    return ledger.track(only ? store.resetShort(check) : store.reset(check));
  });
  await Promise.all(resets).catch(redisDidNot('confirm the reset'));
  const figures = { before: usedIn(checks, only), after: only && { only } };
  await history.add({
    ...signed,
    action: 'reset',
    policy: entry.name,
    caller: identity.toInfo(),
    ...figures,
  });
}
