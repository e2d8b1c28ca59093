// Shows what a change would do, and asks once.
import { useEffect, useState } from 'preact/hooks';
import { change, request } from '../api.js';
import { differences, NOT_SET, summary, valuesByName } from '../format.js';
import { Dialog } from '../ui/dialog.jsx';
import { Field, Form } from '../ui/form.jsx';
import { Button, ErrorNotice, Notice } from '../ui/widgets.jsx';
import { Refusals } from './limit-usage.jsx';

const CONFLICT = 409;
/** Apply waits this long for each new question, so that a double tap cannot answer it. */
const DOUBLE_TAP_MS = 600;
const UNSURE = 'The change may have been saved. Apply it again to be sure, or check the history.';

function Differences({ rows }) {
  if (rows.length === 0) return <Notice>This would change nothing.</Notice>;
  return (
    <table class="table mb-0">
      <thead>
        <tr>
          {['What', 'Before', 'After'].map((heading) => (
            <th class="col-4">{heading}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map(([name, before, after]) => (
          <tr>
            <th scope="row" class="fw-normal">
              <bdi>{name}</bdi>
            </th>
            <td>{before}</td>
            <td class="fw-bold">{after}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function Choices({ choices, chosen, choose }) {
  return (
    <div role="radiogroup" aria-label="How far it goes">
      {choices.map(({ label }, at) => (
        <label class="hstack gap-2 py-1">
          <input type="radio" name="choice" checked={at === chosen} onChange={() => choose(at)} />
          {label}
        </label>
      ))}
    </div>
  );
}

/**
 * The first of the `choices` is the default. Each of a choice's `rows` is `[name, before, after]`, and
 * its `apply(note)` makes the change. `children` are further sections.
 */
export function Confirm({ title, choices, error, onDone, close, children }) {
  const [chosen, choose] = useState(0);
  const { rows, warning, remark, apply } = choices[chosen] ?? {};
  const question = JSON.stringify([rows, warning]);
  const [readQuestion, setReadQuestion] = useState();
  const [isSaving, setSaving] = useState(false);
  const [mayBeSaved, setMayBeSaved] = useState(false);
  const canApply = rows?.length > 0 && readQuestion === question && !isSaving;
  useEffect(() => {
    const timer = setTimeout(setReadQuestion, DOUBLE_TAP_MS, question);
    return () => clearTimeout(timer);
  }, [question]);

  async function submit(fields) {
    if (!canApply) return;
    setSaving(true);
    try {
      await apply(fields.note.value);
    } catch (failure) {
      if (failure.mayBeSaved) setMayBeSaved(true);
      throw failure;
    } finally {
      setSaving(false);
    }
    close();
    onDone?.();
  }

  // A change that has been sent cannot be cancelled.
  const closeText = mayBeSaved ? 'Close' : 'Cancel';
  return (
    <Dialog id="confirm" title={title} close={close} closeText={closeText} staysOpen={isSaving}>
      {choices.length > 1 && <Choices choices={choices} chosen={chosen} choose={choose} />}
      <div class="vstack gap-2 mb-3" aria-live="polite">
        <Notice>{warning}</Notice>
        {rows && <Differences rows={rows} />}
        {remark && <p class="m-0">{remark}</p>}
        {children}
        <Notice>{mayBeSaved && UNSURE}</Notice>
      </div>
      <Form onSubmit={submit}>
        <Field label="Note for the history" name="note" maxlength="1000" spellcheck width="col" />
        {rows?.length > 0 && (
          <div class="col-auto">
            <Button primary isIdle={!canApply}>
              {isSaving ? 'Saving…' : 'Apply'}
            </Button>
          </div>
        )}
      </Form>
      <ErrorNotice>{error}</ErrorNotice>
    </Dialog>
  );
}

/** Tells of the values among `names` that are no longer as the operator has seen them. */
function staleness(seen, options, names) {
  const [before, after] = [seen, options].map(valuesByName);
  const changed = [...new Set(names ?? [...before.keys(), ...after.keys()])]
    .map((name) => [name, before.get(name) ?? NOT_SET, after.get(name) ?? NOT_SET])
    .filter(([, was, is]) => was !== is)
    .map(([name, was, is]) => `${name}: ${was} → ${is}`);
  return changed.length > 0 && `This has changed since you saw it. ${changed.join('; ')}.`;
}

function remarkOn({ options, after }) {
  const now = { ...options, ...after };
  const hasNewLimits = 'limit' in after || 'tiers' in after;
  const remarks = [
    after.mode === 'enforce' && `It will enforce ${summary(now.limit)}.`,
    hasNewLimits && options.plan && 'A customer with a plan keeps the limits of that plan.',
  ];
  return remarks.filter(Boolean).join(' ');
}

/**
 * Without `changes`, it restores the policy. `seen` has the values that the operator started from:
 * all of the policy's, or for an undo only those of the change.
 */
export function ConfirmPolicyChange({ title, policy, changes, seen, isUndo, ...props }) {
  const [{ preview, error }, setState] = useState({});
  const [known, setKnown] = useState(seen);

  async function propose() {
    const preview = await request('policies/preview', { policy, changes });
    if (preview.problems) throw new Error(preview.problems.map(({ message }) => message).join(' '));
    setState({ preview });
  }

  async function apply(note) {
    const { revision, options } = preview;
    try {
      await change(`policies/${changes ? 'set' : 'restore'}`, { policy, changes, revision, note });
    } catch (failure) {
      if (failure.status === CONFLICT) await propose().then(() => setKnown(options));
      throw failure;
    }
  }

  useEffect(() => {
    propose().catch(({ message }) => setState({ error: message }));
  }, []);
  title ??= changes ? `Change ${policy} for everyone` : `Restore the code's values of ${policy}`;
  const compared = isUndo && known === seen ? valuesByName(seen).keys() : undefined;
  const choice = preview && {
    apply,
    rows: differences(preview),
    warning: staleness(known, preview.options, compared),
    remark: remarkOn(preview),
  };
  return (
    <Confirm title={title} choices={[choice]} error={error} {...props}>
      {preview && <Refusals {...preview} />}
    </Confirm>
  );
}
