// One caller under all of its policies, with the actions that reset, override and ban it.
import { useContext, useEffect, useState } from 'preact/hooks';
import { change, Overview, request, usePolling } from '../api.js';
import { KINDS, overrideSummary, parseLimit } from '../format.js';
import { History } from '../panels/history.jsx';
import { Dialog, openDialog } from '../ui/dialog.jsx';
import { Field, Form, NoteField } from '../ui/form.jsx';
import { Button, ErrorNotice, Line, Notice } from '../ui/widgets.jsx';
import { Confirm } from './confirm.jsx';
import { PolicyStatus } from './policy-status.jsx';

/** Kinds of caller that stand for many people, so that a change has to be confirmed. */
const SHARED_KINDS = ['global', 'server', 'country'];

function CallerHistory({ query, now }) {
  const [entries, setEntries] = useState([]);
  const latestEntry = JSON.stringify(useContext(Overview).data.history?.[0]);
  // The query searches the whole history, so it is repeated only when the history has grown.
  useEffect(() => {
    request('history', { ...query, max: 20 }).then(setEntries, () => setEntries(undefined));
  }, [latestEntry]);
  return <History id="caller-history" title="Its latest changes" entries={entries} now={now} />;
}

function CallerDetails({ query, standings: statuses, at }) {
  const [note, setNote] = useState('');

  /** `difference` is the `[name, before, after]` that the operator confirms for a shared caller. */
  async function send(path, { policy, caller }, fields, difference) {
    async function apply(text) {
      await change(path, { policy, caller, note: text, ...fields });
      setNote('');
    }
    if (!SHARED_KINDS.includes(caller.kind)) return apply(note);
    const title = `Change ${policy} for everyone it counts as ${caller.label}`;
    openDialog(Confirm, { title, rows: [difference], note, apply });
  }

  function resetOrRemove(status, button) {
    if (button.name === 'reset-usage')
      return send('callers/reset', status, {}, ['usage', 'as counted', 'none']);
    const difference = ['override', overrideSummary(status.override), 'no override'];
    return send('overrides/remove', status, { expected: status.override }, difference);
  }

  function override(fields, button) {
    const status = statuses.find(({ policy }) => policy === fields.policy.value);
    const limit = button.name === 'ban' ? 'deny' : parseLimit(fields.limit.value);
    const duration = fields.duration.value.trim() || undefined;
    const after = `${overrideSummary({ limit })}${duration ? ` for ${duration}` : ''}`;
    const body = { limit, for: duration, expected: status.override ?? null };
    const difference = ['override', overrideSummary(status.override), after];
    return send('overrides/set', status, body, difference);
  }

  const policies = statuses.map(({ policy }) => [policy]);
  const isShared = SHARED_KINDS.includes(statuses[0].caller.kind);
  return (
    <>
      <div id="standing" tabindex="-1" role="group" aria-label="Its policies">
        {statuses.map((status) => (
          <PolicyStatus key={status.policy} status={status} now={at}>
            <Form onSubmit={(_fields, button) => resetOrRemove(status, button)}>
              <Line class="pt-2">
                <Button type="submit" name="reset-usage">
                  Reset usage
                </Button>
                {status.override && <Button type="submit">Remove override</Button>}
              </Line>
            </Form>
          </PolicyStatus>
        ))}
      </div>
      <Form class="mb-3" onSubmit={override}>
        <Field label="Under" name="policy" options={policies} width="col-sm-3" />
        <Field
          label="New limit"
          name="limit"
          placeholder="500/m, or unlimited"
          required
          width="col"
        />
        <Field label="For" name="duration" placeholder="no end" width="col-3" />
        <NoteField value={note} onInput={({ target }) => setNote(target.value)} />
        <Line>
          <Button primary>Override</Button>
          <button name="ban" class="btn btn-danger" formnovalidate>
            Ban
          </button>
        </Line>
      </Form>
      <CallerHistory query={isShared ? query : { caller: query.caller }} now={at} />
    </>
  );
}

function titleOf({ standings: [first] }) {
  if (!first) return 'Not found';
  return first.caller.kind === 'global' ? KINDS.global : first.caller.label;
}

/** `query` has the `caller`, and perhaps the `policy` to show first. `found` is a response to it. */
export function CallerDialog({ query, found, close }) {
  const { data, error } = usePolling('callers/standing', query, found);
  return (
    <Dialog id="caller" title={data ? titleOf(data) : query.caller.label} close={close}>
      <ErrorNotice>{error}</ErrorNotice>
      <Notice>{data?.warnings.join(' ')}</Notice>
      {data?.standings.length > 0 && <CallerDetails query={query} {...data} />}
    </Dialog>
  );
}
