export function byId(id) {
  return document.getElementById(id);
}

/** Children become text nodes, so nothing that a caller wrote is ever read as HTML. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

/** `key` names what the button acts on: `fill` keeps an old button whose key is the same. */
export function button(key, className, onclick, ...children) {
  return element('button', { type: 'button', value: key, className, onclick }, ...children);
}

export function badge(text, tone = '') {
  return element('span', { className: `badge ${tone}` }, text);
}

export function quiet(text) {
  return element('span', { className: 'quiet' }, text);
}

export function bar(value, max, className = '') {
  return element('progress', { max: max || 1, value, className });
}

/** Replaces only the nodes that differ, so that a refresh costs no focus, click or scroll. */
export function fill(parent, ...children) {
  const old = [...parent.childNodes];
  children.filter(Boolean).forEach((child, index) => {
    const kept = old[index];
    if (!kept) parent.append(child);
    else if (kept.cloneNode().isEqualNode(child.cloneNode())) fill(kept, ...child.childNodes);
    else kept.replaceWith(child);
  });
  for (const extra of old.slice(children.filter(Boolean).length)) extra.remove();
}

export function fillList(parent, rows, emptyText) {
  const empty = element('p', { className: 'empty' }, emptyText);
  fill(parent, rows.length > 0 ? element('ul', {}, ...rows) : empty);
}

export function fillOptions(select, entries) {
  fill(select, ...entries.map(([value, text]) => element('option', { value }, text)));
}

/** Runs an operator's action, and shows in `place` why it failed. */
export async function reporting(place, action) {
  place.textContent = '';
  try {
    await action();
  } catch (error) {
    place.textContent = error.message;
    place.scrollIntoView({ block: 'nearest' });
  }
}

export function onSubmit(form, action) {
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    reporting(form.querySelector('.error'), action);
  });
}
