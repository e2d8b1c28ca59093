import { useContext, useEffect, useState } from 'preact/hooks';
import { change, Overview, request } from '../api.js';
import { Confirm, ConfirmPolicyChange } from '../dialogs/confirm.jsx';
import { count, differences, moment, overrideSummary, plural } from '../format.js';
import { openDialog } from '../ui/dialog.jsx';
import { Search, Select } from '../ui/form.jsx';
import { Button, Line, ListPanel, Quiet } from '../ui/widgets.jsx';

const PAGE_SIZE = 50;
const TYPING_MS = 150;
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
  if (action === 'reset') {
    const erased = (before ?? []).map(({ name, used }) => `${name}: ${count(used)} used → 0`);
    return after?.only ? ['Only limits of under a day', ...erased] : erased;
  }
  if (action === 'grant' || action === 'revoke')
    return [plural(after.credits, 'credit') + until(after.expiresAt)];
  if (action === 'pause') return [until(after.until)];
  if (caller) return [`${overrideSummary(before)} → ${overrideSummary(after)}`];
  return differences({ before, after }).map(([name, was, is]) => `${name}: ${was} → ${is}`);
}

function undoPolicyChange({ policy, before, after }) {
  const title = `Undo a change to ${policy}`;
  openDialog(ConfirmPolicyChange, { title, policy, changes: before, seen: after, isUndo: true });
}

function undoOverride({ policy, caller, before, after }, now) {
  const inForce = (override) => (override?.expiresAt <= now ? undefined : override);
  const [from, to] = [inForce(after), inForce(before)];
  const remaining = to?.expiresAt && `${Math.ceil(to.expiresAt - now)}ms`;
  const body = { policy, caller, expected: from ?? null, limit: to?.limit, for: remaining };
  const rows = from || to ? [[caller.label, overrideSummary(from), overrideSummary(to)]] : [];
  const apply = (note) => change(to ? 'overrides/set' : 'overrides/remove', { ...body, note });
  openDialog(Confirm, { title: `Undo a change under ${policy}`, choices: [{ rows, apply }] });
}

function Entry({ entry, now }) {
  const { at, author, note, action, policy, caller } = entry;
  const lines = details(entry);
  const canUndo = lines.length > 0 && !['reset', 'grant', 'revoke', 'pause'].includes(action);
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

/** The entries that match `filter`, page by page. */
export function History({ filter, empty = 'No change is on record.', ...list }) {
  const { history, stats } = useContext(Overview).data;
  const filterText = JSON.stringify(filter);
  const [skip, setSkip] = useState(0);
  const [{ entries = [], status }, setPage] = useState({ status: 'Loading…' });
  useEffect(() => setSkip(0), [filterText]);
  // A filter searches the whole history, so it is repeated only when the history has changed.
  useEffect(() => {
    let isWanted = true;
    async function load() {
      const page = await request('history', { ...filter, skip, max: PAGE_SIZE + 1 }).then(
        (entries) => ({ entries }),
        () => ({ status: 'The history cannot be read just now.' }),
      );
      if (isWanted) setPage(page);
    }
    const timer = setTimeout(load, TYPING_MS);
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [filterText, skip, JSON.stringify(history), status && stats]);

  const rows = entries
    .slice(0, PAGE_SIZE)
    .map((entry) => <Entry key={JSON.stringify(entry)} entry={entry} now={stats.at} />);
  const hasOlder = entries.length > PAGE_SIZE;
  function turn(pages) {
    setSkip(skip + pages * PAGE_SIZE);
    document.getElementById(list.id).scrollTop = 0;
  }
  return (
    <ListPanel {...list} rows={rows} empty={status ?? empty}>
      {(skip > 0 || hasOlder) && (
        <Line class="pt-2">
          <Button isIdle={skip === 0} onClick={() => turn(-1)}>
            Newer
          </Button>
          <Button isIdle={!hasOlder} onClick={() => turn(1)}>
            Older
          </Button>
          <Quiet>Page {skip / PAGE_SIZE + 1}</Quiet>
        </Line>
      )}
    </ListPanel>
  );
}

export function AllChanges({ policies, overrides, history }) {
  const [policy, setPolicy] = useState('');
  const [search, setSearch] = useState('');
  const control = (
    <div class="hstack gap-2">
      <Select
        class="form-control py-0"
        aria-label="Policy of the changes"
        options={[['', 'All policies'], ...policies.map(({ name }) => [name])]}
        onChange={({ target }) => setPolicy(target.value)}
      />
      <Search label="Caller of the changes" placeholder="Caller" onSearch={setSearch} />
    </div>
  );
  const isChanged =
    overrides.length > 0 || policies.some(({ changes }) => Object.keys(changes).length > 0);
  let empty;
  if (policy || search) empty = 'No such change is on record.';
  else if (isChanged && history?.length === 0)
    empty = 'Changes are in force, but their history has been lost.';
  const filter = { policy: policy || undefined, search };
  return <History id="history" title="Changes" control={control} filter={filter} empty={empty} />;
}
