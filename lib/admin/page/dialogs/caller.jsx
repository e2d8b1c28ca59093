// One caller under all of its policies, with the actions that reset, override and ban it.
import { useState } from 'preact/hooks';
import { usePolling } from '../api.js';
import { KINDS, limitText, parseLimit } from '../format.js';
import { History } from '../panels/history.jsx';
import { Dialog } from '../ui/dialog.jsx';
import { Field, Form } from '../ui/form.jsx';
import { Button, ErrorNotice, Line, Notice } from '../ui/widgets.jsx';
import { askToOverride, askToRemove, askToReset, SHARED_KINDS } from './caller-changes.jsx';
import { PolicyStatus } from './policy-status.jsx';

const PLAIN_FIELDS = ['quota', 'window', 'anchor', 'timeZone'];

/** An override of a calendar limit follows the customer's own billing date, so it needs none. */
function withoutDates(limit) {
  const isPlain = Object.keys(limit).every((key) => PLAIN_FIELDS.includes(key));
  return isPlain && /^calendar/.test(limit.window) ? `${limit.quota}/${limit.window}` : limit;
}

function OverrideForm({ statuses }) {
  const [chosen, setChosen] = useState(statuses[0].policy);
  const status = statuses.find(({ policy }) => policy === chosen) ?? statuses[0];
  const present = [status.override?.limit, status.ownLimit].find((one) => one && one !== 'deny');

  function review(fields, button) {
    const limit = button.name === 'ban' ? 'deny' : parseLimit(fields.limit.value);
    return askToOverride(status, limit, fields.duration.value.trim() || undefined);
  }

  return (
    <Form class="mb-3" onSubmit={review}>
      <Field
        label="Under"
        name="policy"
        options={statuses.map(({ policy }) => [policy])}
        value={status.policy}
        onInput={({ target }) => setChosen(target.value)}
        width="col"
      />
      <Field label="For" name="duration" placeholder="no end" width="col" />
      <Field
        key={status.policy}
        label="New limits, in place of all that it has"
        name="limit"
        defaultValue={present && limitText([present].flat().map(withoutDates))}
        placeholder="500/m, or unlimited"
        required
      />
      <Line>
        <Button primary>Override</Button>
        <button name="ban" class="btn btn-danger" formnovalidate>
          Ban
        </button>
      </Line>
    </Form>
  );
}

function CallerDetails({ standings: statuses, at }) {
  const [{ caller, policy }] = statuses;
  const changes = SHARED_KINDS.includes(caller.kind)
    ? { policy, search: caller.id }
    : { search: [...new Set(statuses.map((status) => status.caller.id))] };
  return (
    <>
      <div id="standing" tabindex="-1" role="group" aria-label="Its policies">
        {statuses.map((status) => (
          <PolicyStatus key={status.policy} status={status} now={at}>
            <Button onClick={() => askToReset(status)}>Reset usage</Button>
            {status.override && (
              <Button onClick={() => askToRemove(status, statuses)}>Remove override</Button>
            )}
          </PolicyStatus>
        ))}
      </div>
      <OverrideForm statuses={statuses} />
      <History id="caller-history" title="Its changes" filter={changes} />
    </>
  );
}

function titleOf({ standings }) {
  // A key's account says more than its organisation does.
  const { caller } =
    standings.find((status) => status.caller.kind === 'apiKey') ?? standings[0] ?? {};
  if (!caller) return 'Not found';
  return caller.kind === 'global' ? KINDS.global : caller.label;
}

/** `query` has the `caller`, and perhaps the `policy` to show first. `found` is a response to it. */
export function CallerDialog({ query, found, close }) {
  const { data, error } = usePolling('callers/standing', query, found);
  return (
    <Dialog id="caller" title={data ? titleOf(data) : query.caller.label} close={close}>
      <ErrorNotice>{error}</ErrorNotice>
      <Notice>{data?.warnings.join(' ')}</Notice>
      {data?.standings.length > 0 && <CallerDetails {...data} />}
    </Dialog>
  );
}
