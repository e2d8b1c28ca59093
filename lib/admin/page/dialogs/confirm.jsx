// Shows what a change would do, and asks once.
import { useEffect, useState } from 'preact/hooks';
import { change, request } from '../api.js';
import { differences, NOT_SET, valuesByName } from '../format.js';
import { Dialog } from '../ui/dialog.jsx';
import { Form, NoteField } from '../ui/form.jsx';
import { Button, ErrorNotice, Notice } from '../ui/widgets.jsx';

const CONFLICT = 409;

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

/** Each of the `rows` is `[name, before, after]`. `apply(note)` makes the change. */
export function Confirm({ title, rows, warning, error, note, apply, onDone, close }) {
  const canApply = rows?.length > 0;
  async function submit(fields) {
    if (!canApply) return;
    await apply(fields.note.value);
    close();
    onDone?.();
  }
  return (
    <Dialog id="confirm" title={title} close={close} closeText="Cancel">
      <div class="mb-3" aria-live="polite">
        <Notice>{warning}</Notice>
        {rows && <Differences rows={rows} />}
      </div>
      <Form onSubmit={submit}>
        <NoteField width="col" defaultValue={note} />
        <div class="col-auto">{canApply && <Button primary>Apply</Button>}</div>
      </Form>
      <ErrorNotice>{error}</ErrorNotice>
    </Dialog>
  );
}

/** Without `changes`, it restores the policy. `seen` has the values that the operator started from. */
export function ConfirmPolicyChange({ title, policy, changes, seen, ...props }) {
  const [proposal, setProposal] = useState({});

  async function propose(known) {
    const preview = await request('policies/preview', { policy, changes });
    if (preview.problems) throw new Error(preview.problems.map(({ message }) => message).join(' '));
    const rows = differences(preview);
    const values = valuesByName(known);
    const stale = rows.filter(([name, before]) => before !== (values.get(name) ?? NOT_SET));
    const names = stale.map(([name]) => name).join(', ');
    const warning = `Someone else has changed this meanwhile: ${names}. Going on replaces their change.`;
    setProposal({ rows, warning: names && warning, expected: preview.before });
  }

  async function apply(note) {
    const { expected } = proposal;
    try {
      await change(`policies/${changes ? 'set' : 'restore'}`, { policy, changes, expected, note });
    } catch (error) {
      if (error.status === CONFLICT) await propose(expected);
      throw error;
    }
  }

  useEffect(() => {
    propose(seen).catch(({ message }) => setProposal({ error: message }));
  }, []);
  title ??= changes ? `Change ${policy} for everyone` : `Restore the code's values of ${policy}`;
  return <Confirm title={title} {...proposal} apply={apply} {...props} />;
}
