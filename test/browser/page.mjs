// What the steps do with the page.
import assert from 'node:assert/strict';
import axe from 'axe-core';

export const sees = (place, text) =>
  place.getByText(text).filter({ visible: true }).first().waitFor();
export const seesNo = (place, text) =>
  place.getByText(text).filter({ visible: true }).first().waitFor({ state: 'detached' });
export const buttonIn = (place, name) => place.getByRole('button', { name, exact: true }).first();
export const press = (place, name) => buttonIn(place, name).click();
export const changesOf = (app, name) =>
  app.policies.list().find((info) => info.name === name).changes;

const named = (page, selector, name) =>
  page.locator(selector).filter({ has: page.getByText(name, { exact: true }) });
export const policyRow = (page, name) => named(page, '#policies li', name);
export const card = (page, policy) => named(page, '#standing article', policy);

export async function lookUp(page, kind, text, tier = '') {
  const form = page.locator('#look-up');
  await form.locator('[name=kind]').selectOption(kind);
  await form.locator('[name=caller]').fill(text);
  await form.locator('[name=tier]').fill(tier);
  await press(form, 'Look up');
  return page.locator('#caller');
}

export async function apply(page) {
  await press(page.locator('#confirm'), 'Apply');
  await page.locator('#confirm').waitFor({ state: 'hidden' });
}

export async function pressAndApply(place, name) {
  await press(place, name);
  await apply(place.page());
}

export async function meetsWcag(page) {
  await page.evaluate(`if (!window.axe) { ${axe.source} }`);
  const { violations } = await page.evaluate(() =>
    window.axe.run({
      preload: false,
      runOnly: ['wcag2a', 'wcag2aa', 'wcag21a', 'wcag21aa', 'wcag22aa'],
    }),
  );
  assert.deepEqual(
    violations.flatMap(({ id, nodes }) =>
      nodes.map(({ html, failureSummary }) => [id, html, failureSummary]),
    ),
    [],
  );
}
