// A `tone` is one of Bootstrap's theme colours.

export function Quiet({ children }) {
  return <small class="text-body-secondary">{children}</small>;
}

export function Badge({ tone, children }) {
  const colours = `bg-${tone}-subtle text-${tone}-emphasis`;
  return <small class={`px-2 rounded-4 fw-semibold ${colours}`}>{children}</small>;
}

/** Shows nothing if it has no text. */
export function Notice({ tone = 'warning', children }) {
  return children && <p class={`alert alert-${tone} py-2 mt-2 mb-0`}>{children}</p>;
}

/** Always in the document, so that a screen reader announces the error when it appears. */
export function ErrorNotice({ children, ...props }) {
  return (
    <div role="alert" {...props}>
      <Notice tone="danger">{children}</Notice>
    </div>
  );
}

/** An idle button looks disabled, but keeps the keyboard's focus. */
export function Button({ primary, isIdle, onClick, ...props }) {
  const look = `${primary ? 'btn-primary' : 'btn-outline-secondary'} ${isIdle ? 'opacity-50' : ''}`;
  return (
    <button
      type={primary ? 'submit' : 'button'}
      class={`btn text-nowrap ${look}`}
      aria-disabled={isIdle}
      onClick={isIdle ? undefined : onClick}
      {...props}
    />
  );
}

/** Hidden from screen readers, since its figures are written beside it. */
export function Bar({ value, max, tone }) {
  return (
    <div class="progress w-100" aria-hidden="true">
      <div class={`bg-${tone}`} style={{ width: `${(100 * value) / (max || 1)}%` }} />
    </div>
  );
}

/** Lays its children out in a line that wraps. */
export function Line({ as: Tag = 'div', class: extra = '', ...props }) {
  return (
    <Tag class={`d-flex flex-wrap align-items-center column-gap-2 row-gap-1 ${extra}`} {...props} />
  );
}

/** A card of the page. Its `width` is 'half', 'third' or, by default, the whole row. */
export function Panel({ id, title, width = '', control, children }) {
  return (
    <section id={id} class={`card card-body rounded-4 ${width}`}>
      <header class="hstack justify-content-between gap-2 mb-2">
        <h2 class="h6 fw-bold text-nowrap m-0">{title}</h2>
        {control}
      </header>
      {children}
    </section>
  );
}

/** The list takes the focus, so that the keyboard can scroll it. */
export function ListPanel({ id, rows, empty, scrolls = true, children, ...panel }) {
  const overflow = scrolls ? 'scrolls' : '';
  return (
    <Panel {...panel}>
      <div id={id} class={overflow} tabindex="0" role="group" aria-label={panel.title}>
        <ul class="list-unstyled m-0">{rows}</ul>
        {rows.length === 0 && <p class="text-body-secondary text-center my-4">{empty}</p>}
      </div>
      {children}
    </Panel>
  );
}
