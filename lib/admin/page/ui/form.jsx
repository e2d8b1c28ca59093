import { useContext, useEffect, useId, useRef, useState } from 'preact/hooks';
import { Overview } from '../api.js';
import { ErrorNotice } from './widgets.jsx';

/** Runs one `onSubmit(fields, button)` at a time, and shows its error. */
export function Form({ onSubmit, children, ...props }) {
  const [error, setError] = useState();
  const form = useRef();
  const overview = useContext(Overview);
  const isHealthy = !overview.error && overview.data.stats.status.state === 'up';
  // An error from an outage ends with the outage.
  useEffect(() => {
    if (isHealthy) setError(undefined);
  }, [isHealthy]);
  useEffect(() => {
    if (error) form.current.lastChild.scrollIntoView({ block: 'nearest' });
  }, [error]);

  async function submit(event) {
    event.preventDefault();
    const { target, submitter } = event;
    if (target.ariaBusy) return;
    target.ariaBusy = 'true';
    setError(undefined);
    await onSubmit(target.elements, submitter).catch(({ message }) => setError(message));
    target.ariaBusy = null;
  }

  return (
    <form
      ref={form}
      autocomplete="off"
      onSubmit={submit}
      onInput={() => setError(undefined)}
      {...props}
    >
      <div class="row g-2 align-items-end">{children}</div>
      <ErrorNotice>{error}</ErrorNotice>
    </form>
  );
}

/** Each of the `options` is `[value, text]`, or `[value]`. */
export function Select({ options, defaultValue, ...props }) {
  return (
    <select class="form-control" {...props}>
      {options.map(([value, text = value]) => (
        <option key={value} value={value} defaultSelected={value === defaultValue}>
          {text}
        </option>
      ))}
    </select>
  );
}

/** An input, or a select if it has `options`. `width` is a column class of Bootstrap's grid. */
export function Field({ label, error, width = 'col-12', ...props }) {
  const errorId = useId();
  const Control = props.options ? Select : 'input';
  return (
    <div class={`${width} align-self-start small`}>
      <label class="d-block text-body-secondary">
        {label}
        <Control
          class="form-control"
          spellcheck={false}
          aria-invalid={error && 'true'}
          aria-describedby={errorId}
          {...props}
        />
      </label>
      <div id={errorId} class="text-danger-emphasis">
        {error}
      </div>
    </div>
  );
}

/** A search box for the header of a panel. */
export function Search({ label, class: width = '', onSearch, ...props }) {
  const look = `form-control py-0 ${width}`;
  const onInput = ({ target }) => onSearch(target.value);
  return <input type="search" class={look} aria-label={label} onInput={onInput} {...props} />;
}
