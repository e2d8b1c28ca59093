import { change } from '../api.js';
import { Confirm, ConfirmPolicyChange } from '../dialogs/confirm.jsx';
import { differences, moment, overrideSummary, plural } from '../format.js';
import { openDialog } from '../ui/dialog.jsx';
import { Button, Line, ListPanel, Quiet } from '../ui/widgets.jsx';

const VERBS = {
  set: 'changed',
  restore: 'restored',
  override: 'set an override under',
  removeOverride: 'removed an override under',
  reset: 'reset usage under',
  grant: 'granted credits under',
  revoke: 'revoked credits under',
  pause: 'set a pause under',
};

function details({ action, caller, before, after }) {
  const until = (end) => (end ? ` until ${moment(end)}` : '');
  if (action === 'reset') return [];
  if (action === 'grant' || action === 'revoke')
    return [plural(after.credits, 'credit') + until(after.expiresAt)];
  if (action === 'pause') return [until(after.until)];
  if (caller) return [`${overrideSummary(before)} → ${overrideSummary(after)}`];
  return differences({ before, after }).map(([name, was, is]) => `${name}: ${was} → ${is}`);
}

function undoPolicyChange({ policy, before, after }) {
  const title = `Undo a change to ${policy}`;
  openDialog(ConfirmPolicyChange, { title, policy, changes: before, seen: after });
}

function undoOverride({ policy, caller, before, after }, now) {
  const inForce = (override) => (override?.expiresAt <= now ? undefined : override);
  const [from, to] = [inForce(after), inForce(before)];
  const remaining = to?.expiresAt && `${Math.ceil(to.expiresAt - now)}ms`;
  const body = { policy, caller, expected: from ?? null, limit: to?.limit, for: remaining };
  openDialog(Confirm, {
    title: `Undo a change under ${policy}`,
    rows: from || to ? [[caller.label, overrideSummary(from), overrideSummary(to)]] : [],
    apply: (note) => change(to ? 'overrides/set' : 'overrides/remove', { ...body, note }),
  });
}

function Entry({ entry, now }) {
  const { at, author, note, action, policy, caller } = entry;
  const lines = details(entry);
  const canUndo = lines.length > 0 && !['grant', 'revoke', 'pause'].includes(action);
  const undo = caller ? undoOverride : undoPolicyChange;
  return (
    <Line as="li" class="border-top py-2">
      <div class="col-12 col-md">
        {author ? <b dir="auto">{author}</b> : 'Someone'} {VERBS[action] ?? action} {policy}
        {caller && ' for '}
        <bdi>{caller?.label}</bdi>
        {lines.map((line) => (
          <div>{line}</div>
        ))}
        {note && (
          <q dir="auto" class="text-body-secondary">
            {note}
          </q>
        )}
      </div>
      <Quiet>{moment(at)}</Quiet>
      {canUndo && <Button onClick={() => undo(entry, now)}>Undo</Button>}
    </Line>
  );
}

/** `entries` is undefined if the history could not be read. */
export function History({ entries, now, ...list }) {
  const rows = entries?.map((entry) => (
    <Entry key={JSON.stringify(entry)} entry={entry} now={now} />
  ));
  const empty = entries ? 'Nothing has been changed.' : 'The history cannot be read just now.';
  return <ListPanel {...list} rows={rows ?? []} empty={empty} />;
}
