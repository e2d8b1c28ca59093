import { useState } from 'preact/hooks';
import { request } from '../api.js';
import { CallerDialog } from '../dialogs/caller.jsx';
import { KINDS } from '../format.js';
import { openDialog } from '../ui/dialog.jsx';
import { Field, Form } from '../ui/form.jsx';
import { Button, Panel } from '../ui/widgets.jsx';

/** The kinds of caller that the policies count by. Every policy falls back on the address. */
function kindOptions(policies) {
  const names = policies
    .flatMap(({ options }) => options.by ?? ['ip', 'key'])
    .flatMap((by) => (by.field || by === '(function)' ? 'key' : by.split(/[,;]/)))
    .map((name) => name.replace(/[\s_-]/g, '').toLowerCase());
  const options = ['user', 'org', 'apiKey', 'ip', 'country', 'key']
    .filter((kind) => kind === 'ip' || names.includes(kind.toLowerCase()))
    .map((kind) => [kind, KINDS[kind]]);
  if (names.includes('apikey')) options.push(['account', 'Account of an API key']);
  return [...options, ['id', 'Caller id']];
}

/** Takes what the page itself shows, too: a hash in place of a name, or an IPv6 network. */
function callerOf(kind, text, tier) {
  if (/^[a-z]#[\w-]{16}$/.test(text)) return { id: text, tier };
  if (kind === 'ip') return { ip: text.replace(/(?<=:)\/\d+$/, ''), tier };
  return kind === 'key' ? text : { [kind]: text, tier };
}

export function LookUp({ policies }) {
  const kinds = kindOptions(policies);
  const [kind, setKind] = useState(kinds[0][0]);
  const isSecret = kind === 'apiKey';
  const hasTiers = policies.some(({ options }) => options.tiers);

  function changeKind({ target }) {
    // A change of kind must not uncover a key that has been typed.
    if (isSecret) target.form.elements.caller.value = '';
    setKind(target.value);
  }

  async function lookUp(fields) {
    const text = fields.caller.value.trim();
    const tier = fields.tier?.value.trim() || undefined;
    const query = { caller: callerOf(kind, text, tier) };
    openDialog(CallerDialog, { query, found: await request('callers/standing', query) });
    if (isSecret) fields.caller.value = '';
  }

  const type = isSecret ? 'password' : 'text';
  return (
    <Panel title="Look up a customer">
      <Form id="look-up" onSubmit={lookUp}>
        <Field
          label="Kind"
          name="kind"
          options={kinds}
          value={kind}
          onInput={changeKind}
          width="col-md-3"
        />
        <Field label="Caller" name="caller" type={type} required width="col-md" />
        {hasTiers && <Field label="Tier" name="tier" placeholder="its own" width="col col-md-2" />}
        <div class="col-auto">
          <Button primary>Look up</Button>
        </div>
      </Form>
    </Panel>
  );
}
