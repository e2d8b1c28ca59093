import { useState } from 'preact/hooks';
import { request } from '../api.js';
import { capitalised, limitText, NAMED_LIMITS, parseLimit } from '../format.js';
import { Dialog, openDialog } from '../ui/dialog.jsx';
import { Field, Form } from '../ui/form.jsx';
import { Button, Line } from '../ui/widgets.jsx';
import { ConfirmPolicyChange } from './confirm.jsx';

const MODES = [['enforce'], ['shadow'], ['off']];
const PLAIN_FIELDS = ['limit', 'mode', 'block', 'nearLimit', 'exempt'];
const EXAMPLE = '10/s, 1000/h';
let nextRowId = 0;

function textOf(options, field) {
  return field === 'limit' ? limitText(options.limit) : [options[field] ?? []].flat().join(', ');
}

/** A row is one tier or country. Its inputs are named `name-<id>` and `limit-<id>`. */
function rowsOf(options) {
  return Object.keys(NAMED_LIMITS).flatMap((field) =>
    Object.entries(options[field] ?? {}).map(([name, limit]) => ({
      id: nextRowId++,
      field,
      name,
      limit: limitText(limit),
    })),
  );
}

/** Names match whatever their case. */
function findRow(rows, field, name) {
  return rows.find((row) => row.field === field && row.name.toLowerCase() === name?.toLowerCase());
}

/** The rows that cannot be sent, as `[input name, message]`. */
function rowErrors(rows) {
  return rows.flatMap(({ id, field, name, limit }) => {
    const noun = NAMED_LIMITS[field];
    const isRepeated = findRow(rows, field, name).id !== id;
    if (!name) return [[`name-${id}`, `Name the ${noun}.`]];
    if (isRepeated) return [[`name-${id}`, `Another row has this ${noun}. Keep one.`]];
    return limit ? [] : [[`limit-${id}`, 'Give a limit, such as 100/m.']];
  });
}

/** Only what was edited is sent, so that another operator's change to the rest is kept. */
function changesTo(options, inputs, rows) {
  const changes = {};
  for (const field of PLAIN_FIELDS) {
    const { value } = inputs[field];
    if (value === textOf(options, field)) continue;
    changes[field] = field === 'limit' ? parseLimit(value) : value.trim() || null;
  }
  const before = rowsOf(options);
  const removed = before.filter(({ field, name }) => !findRow(rows, field, name));
  const edited = rows.filter((row) => row.limit !== findRow(before, row.field, row.name)?.limit);
  for (const { field, name } of removed) changes[field] = { ...changes[field], [name]: null };
  for (const { field, name, limit } of edited)
    changes[field] = { ...changes[field], [name]: parseLimit(limit) };
  return changes;
}

function focus(input) {
  input?.focus();
}

function Rows({ field, legend, rows, setRows, errors }) {
  const noun = NAMED_LIMITS[field];
  const add = () => setRows([...rows, { id: nextRowId++, field, isNew: true }]);
  const inputOf = (row, part) => ({
    name: `${part}-${row.id}`,
    defaultValue: row[part],
    error: errors[`${part}-${row.id}`],
    'aria-label': `${capitalised(part)} of the ${noun}`,
  });
  const show = (row) => (
    <div key={row.id} class="row g-2 mb-2">
      <Field {...inputOf(row, 'name')} placeholder={noun} width="col-3" ref={row.isNew && focus} />
      <Field {...inputOf(row, 'limit')} placeholder={EXAMPLE} width="col" />
      <div class="col-auto">
        <Button onClick={() => setRows(rows.filter((other) => other !== row))}>Remove</Button>
      </div>
    </div>
  );
  return (
    <fieldset id={field} tabindex="-1" role="group">
      <legend class="float-none fs-6 text-body-secondary mb-1">{legend}</legend>
      {rows.filter((row) => row.field === field).map(show)}
      <Button onClick={add}>Add a {noun}</Button>
    </fieldset>
  );
}

export function PolicyEditor({ policy, seen, close }) {
  const [rows, setRows] = useState(() => rowsOf(seen));
  const [errors, setErrors] = useState({});

  async function serverErrors(changes, filled) {
    const { problems = [] } = await request('policies/preview', { policy, changes });
    return problems.map(({ field, key, message }) => {
      const row = findRow(filled, field, key);
      return [row ? `limit-${row.id}` : field, message];
    });
  }

  async function review(inputs) {
    const typed = (part, { id }) => inputs[`${part}-${id}`].value.trim();
    const filled = rows
      .map((row) => ({ ...row, name: typed('name', row), limit: typed('limit', row) }))
      .filter(({ name, limit }) => name || limit);
    const changes = changesTo(seen, inputs, filled);
    let found = rowErrors(filled);
    if (found.length === 0) found = await serverErrors(changes, filled);
    setErrors(Object.fromEntries(found));
    if (found.length > 0) focus(inputs[found[0][0]]);
    else openDialog(ConfirmPolicyChange, { policy, changes, seen, onDone: close });
  }

  const clearError = ({ target }) => setErrors({ ...errors, [target.name]: undefined });
  const inputOf = (name) => ({ name, defaultValue: textOf(seen, name), error: errors[name] });
  const state = { rows, setRows, errors };
  return (
    <Dialog id="editor" title={`Edit ${policy}`} close={close}>
      <Form onSubmit={review} onInputCapture={clearError}>
        <Field {...inputOf('limit')} label="Limit" placeholder={EXAMPLE} required width="col-8" />
        <Field {...inputOf('mode')} label="Mode" options={MODES} width="col-4" />
        <Rows {...state} field="tiers" legend="Tiers" />
        <Rows {...state} field="countries" legend="Countries, each with an extra limit or deny" />
        <Field
          {...inputOf('block')}
          label="Block for"
          placeholder="15m, or growing: 1m, 10m, 1h"
          width="col-8"
        />
        <Field {...inputOf('nearLimit')} label="Alert at" placeholder="80%" width="col-4" />
        <Field {...inputOf('exempt')} label="Exempt addresses" placeholder="none" />
        <Line>
          <Button primary>Review</Button>
        </Line>
      </Form>
    </Dialog>
  );
}
