// Modal dialogs, and keeping the keyboard's focus while they and the rows of lists come and go.
import { signal } from '@preact/signals';
import { options } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { Button } from './widgets.jsx';

/** Returns a function that restores lost focus: to its element, or to its list if that is gone. */
function rememberFocus() {
  const focused = document.activeElement;
  const list = focused.closest('[role=group]');
  return () => {
    if (document.activeElement !== document.body) return;
    (focused.isConnected ? focused : list)?.focus({ preventScroll: true });
  };
}

// A browser drops the focus when a render moves or removes the focused row.
options.debounceRendering = (render) =>
  queueMicrotask(() => {
    const restoreFocus = rememberFocus();
    render();
    restoreFocus();
  });

export const openDialogs = signal([]);

/** Shows a component that renders a `Dialog`, and gives it a `close` prop. */
export function openDialog(Component, props) {
  const close = () => (openDialogs.value = openDialogs.value.filter(({ key }) => key !== props));
  const others = openDialogs.value.filter(({ type }) => type !== Component);
  openDialogs.value = [...others, <Component key={props} {...props} close={close} />];
}

export function Dialog({ id, title, close, closeText = 'Close', staysOpen, children }) {
  const dialog = useRef();
  useLayoutEffect(() => {
    const restoreFocus = rememberFocus();
    dialog.current.showModal();
    // Deferred, since the page is inert until the dialog has left the document.
    return () => queueMicrotask(restoreFocus);
  }, []);
  // Escape can be refused, but a phone's Back cannot, so the dialog is then opened again.
  const onKeyDown = (event) => staysOpen && event.key === 'Escape' && event.preventDefault();
  const onClose = staysOpen ? () => dialog.current.showModal() : close;
  const look = 'bg-body text-body border rounded-4 shadow-lg p-4';
  return (
    <dialog
      ref={dialog}
      id={id}
      class={look}
      aria-labelledby={`${id}-title`}
      onClose={onClose}
      onKeyDown={onKeyDown}
    >
      <header class="hstack justify-content-between gap-2 border-bottom pb-3 mb-3">
        <h2 id={`${id}-title`} class="h5 fw-bold m-0" dir="auto">
          {title}
        </h2>
        <Button onClick={close} isIdle={staysOpen}>
          {closeText}
        </Button>
      </header>
      {children}
    </dialog>
  );
}
