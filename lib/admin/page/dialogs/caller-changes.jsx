// The questions before a caller is reset, overridden, banned or freed.
import { change, request } from '../api.js';
import { count, KINDS, overrideSummary, plural, windowText } from '../format.js';
import { openDialog } from '../ui/dialog.jsx';
import { Confirm } from './confirm.jsx';

/** Kinds of caller that stand for many people. */
export const SHARED_KINDS = ['global', 'server', 'country'];

function nameOf({ kind, label }) {
  return SHARED_KINDS.includes(kind) ? `everyone counted as ${label}` : label;
}

/** Sends a change for each policy, and says which were saved if not all were. */
async function changeEach(path, statuses, fields) {
  const results = await Promise.allSettled(
    statuses.map(({ policy, override = null }) =>
      change(path, { policy, expected: override, ...fields }),
    ),
  );
  const error = results.find(({ reason }) => reason)?.reason;
  if (!error) return;
  const saved = statuses.filter((_status, at) => !results[at].reason).map(({ policy }) => policy);
  if (saved.length === 0) throw error;
  const message = `Saved under ${saved.join(', ')}. Under the others: ${error.message}`;
  throw Object.assign(new Error(message), { mayBeSaved: true });
}

/** The choice between all of a caller's `statuses`, which comes first, and that of one policy. */
function scopes(policy, statuses, choiceOf) {
  const one = statuses.filter((status) => status.policy === policy);
  const only = { label: `Only under ${policy}`, ...choiceOf(one) };
  return statuses.length > 1 ? [{ label: 'Everywhere', ...choiceOf(statuses) }, only] : [only];
}

export function askToReset({ policy, caller, tier, limits, hold, debt }) {
  const choiceOf = (label, only, erased) => ({
    label,
    rows: [
      ...erased.map((limit) => [`Used ${windowText(limit)}`, count(limit.used), '0']),
      ...(hold ? [[hold, 'yes', 'no']] : []),
      ...(debt > 0 && !only ? [['Debt', count(debt), '0']] : []),
      ...(erased.length === 0 && !hold ? [['Any block or pause', '', 'ended']] : []),
    ],
    warning:
      erased.some(({ short, used }) => !short && used > 0) &&
      'This gives the caller its whole quota again, and cannot be undone.',
    remark: 'Its credits, its past usage and any override stay.',
    apply: (note) => change('callers/reset', { policy, caller: { ...caller, tier }, only, note }),
  });
  const short = limits.filter((limit) => limit.short);
  const choices = [choiceOf('Everything', undefined, limits)];
  if (short.length < limits.length && (short.length > 0 || hold))
    choices.unshift(choiceOf('Only limits of under a day, and any block or pause', 'short', short));
  openDialog(Confirm, { title: `Reset ${nameOf(caller)} under ${policy}`, choices });
}

export async function askToOverride(status, limit, duration) {
  const { policy, caller, tier, limits, credits } = status;
  const fields = { caller: { ...caller, tier }, limit, for: duration };
  const preview = await request('overrides/preview', { ...fields, policy });
  const after = overrideSummary({ limit }) + (duration ? ` for ${duration}` : ', with no end');
  const apply = (statuses) => (note) => changeEach('overrides/set', statuses, { ...fields, note });

  function banRow({ policy, override, noEffect, countsFirst }) {
    const others = countsFirst.map((kind) => KINDS[kind]).join(' or ');
    const exception = others && `, except for requests counted by ${others}`;
    const effect = noEffect ? `, with no effect: ${noEffect}` : exception;
    return [policy, overrideSummary(override), after + effect];
  }
  if (limit === 'deny') {
    const choices = scopes(policy, preview.policies, (statuses) => ({
      rows: statuses.map(banRow),
      remark: `It can still use every route that is not under ${statuses.length > 1 ? 'one of these' : policy}.`,
      apply: apply(statuses),
    }));
    return openDialog(Confirm, { title: `Ban ${nameOf(caller)}`, choices });
  }

  const dropped = limits
    .filter(({ lifted, window }) => !lifted && !preview.windows.includes(window))
    .map((one) => `${count(one.quota)} ${windowText(one)}`);
  const choice = {
    rows: [[policy, overrideSummary(status.override), after]],
    warning: dropped.length > 0 && `It will no longer be held to ${dropped.join(', or to ')}.`,
    remark:
      credits > 0 &&
      !preview.spendsCredits &&
      `It cannot spend its ${plural(credits, 'credit')} meanwhile.`,
    apply: apply([status]),
  };
  openDialog(Confirm, { title: `Override ${nameOf(caller)}`, choices: [choice] });
}

/** A ban can be lifted under all policies at once, as it can be made. */
export function askToRemove(status, all) {
  const { policy, caller } = status;
  const isBan = (one) => one.override?.limit === 'deny' && one.caller.id === caller.id;
  const choices = scopes(policy, isBan(status) ? all.filter(isBan) : [status], (statuses) => ({
    rows: statuses.map((one) => [one.policy, overrideSummary(one.override), 'no override']),
    apply: (note) => changeEach('overrides/remove', statuses, { caller, note }),
  }));
  const what = isBan(status) ? 'Lift the ban on' : 'Remove the override of';
  openDialog(Confirm, { title: `${what} ${nameOf(caller)}`, choices });
}
