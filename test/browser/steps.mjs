// What an operator does on the page, in order. Each step checks the limiter as well as the page.
import assert from 'node:assert/strict';
import { API_KEY, HTML_NAME } from './site.mjs';

const HTML_USER = { user: HTML_NAME };

const sees = (place, text) => place.getByText(text).filter({ visible: true }).first().waitFor();
const press = (place, name) => place.getByRole('button', { name, exact: true }).click();
const policyRow = (page, name) =>
  page.locator('#policies li').filter({ has: page.getByText(name, { exact: true }) });
const changesOf = (app, name) => app.policies.list().find((info) => info.name === name).changes;

async function lookUp(page, policy, kind, text) {
  const form = page.locator('#look-up');
  await form.locator('[name=policy]').selectOption(policy);
  await form.locator('[name=kind]').selectOption(kind);
  await form.locator('[name=caller]').fill(text);
  await press(form, 'Look up');
  return page.locator('#caller');
}

export const STEPS = {
  async 'shows health, charts, top callers, alerts and overrides'({ page, photograph }) {
    await sees(page, 'Redis is up');
    await sees(page.locator('#by-requests li').first(), 'storefront');
    await sees(page.locator('#by-refusals li').first(), '203.0.113.42');
    await sees(page.locator('#near-limit'), '198.51.100.7');
    await sees(page.locator('#overrides'), 'Banned for 6 h');
    await photograph('laptop');
    for (const chart of ['#rates', '#latency']) {
      await page.locator(`${chart} .u-over`).hover();
      await sees(page.locator(`${chart} .u-series`).nth(1), /^\d*\.?\d*[1-9]/);
    }
    await page.locator('#top-policy').selectOption('login');
    await sees(page.locator('#by-requests li').first(), '198.51.100.7');
    await page.locator('#top-policy').selectOption('');
  },

  async 'shows a name that is HTML as text, and resets its usage'({ page, app, photograph }) {
    await press(page.locator('#by-requests'), HTML_NAME);
    const dialog = page.locator('#caller');
    await sees(dialog, HTML_NAME);
    await sees(dialog, /^[1-9]\d* of 120 used/);
    await photograph('caller', { fullPage: false });
    await dialog.getByLabel('Show usage against').selectOption('pro');
    await sees(dialog, /^[1-9]\d* of 1,000 used/);
    await dialog.getByLabel('Show usage against').selectOption('');
    await sees(dialog, 'of 120 used');
    await press(dialog, 'Reset usage');
    await sees(dialog, /^0 of 120 used/);
    assert.equal((await app.limiter.peek('api', HTML_USER)).limits[1].remaining, 120);
  },

  async 'overrides, bans and frees that caller'({ page, app }) {
    const dialog = page.locator('#caller');
    await dialog.getByLabel('New limit').fill('lots');
    await press(dialog, 'Override');
    await sees(dialog.getByRole('alert'), "'lots'");
    await dialog.getByLabel('New limit').fill('7/m');
    await dialog.locator('[name=duration]').fill('2h');
    await press(dialog, 'Override');
    await sees(dialog, 'Override: 7/m for 2 h');
    assert.equal((await app.limiter.consume('api', HTML_USER)).quota, 7);

    await press(dialog, 'Ban');
    await sees(dialog, 'Override: Banned');
    assert.equal((await app.limiter.consume('api', HTML_USER)).reason, 'denied');
    await press(dialog, 'Close');
    await press(page.locator('#overrides'), HTML_NAME);
    assert.equal(await page.locator('img').count(), 0);
    await press(dialog, 'Remove override');
    await sees(dialog, 'Allowed');
    assert.equal((await app.limiter.consume('api', HTML_USER)).allowed, true);
    await press(dialog, 'Close');
  },

  async 'looks up an API key without showing it or putting it in a URL'({ page, urls }) {
    const dialog = await lookUp(page, 'api', 'apiKey', API_KEY);
    await sees(dialog, /^[1-9]\d* of 120 used/);
    assert.equal(await page.locator('[name=caller]').getAttribute('type'), 'password');
    assert.equal(await page.locator('[name=caller]').inputValue(), '');
    assert.ok(![await page.content(), ...urls].some((text) => text.includes(API_KEY)));
    await press(dialog, 'Close');
  },

  async 'looks up an address, and says what is wrong with a bad one'({ page }) {
    await lookUp(page, 'login', 'ip', 'nowhere');
    await sees(page.locator('#look-up'), 'give an IPv4 or IPv6 address');
    const dialog = await lookUp(page, 'login', 'ip', '198.51.100.7');
    await sees(dialog, '5 of 5 used');
    await press(dialog, 'Close');
  },

  async 'edits a policy, switches it to shadow and restores it'({ page, app, photograph }) {
    const [row, editor] = [policyRow(page, 'api'), page.locator('#editor')];
    await press(row, 'Edit');
    await editor.locator('[name=limit]').fill('5/M');
    await press(editor, 'Save');
    await sees(editor.getByRole('alert'), "'5/M'");
    await photograph('editor', { fullPage: false });
    assert.deepEqual(changesOf(app, 'api'), {});

    await editor.locator('[name=limit]').fill('30/s, 1,000/h');
    await editor.getByLabel('Tiers').fill('pro = 100/s, 1000/m\nteam = 50/s');
    await press(editor, 'Save');
    await sees(row, 'team: 50/s');
    await press(row, 'Shadow');
    await sees(row, /^shadow$/);
    assert.deepEqual(changesOf(app, 'api'), {
      limit: ['30/s', '1,000/h'],
      tiers: { enterprise: null, team: '50/s' },
      mode: 'shadow',
    });
    await press(row, 'Restore');
    await sees(row, '20/s, 120/m');
    assert.deepEqual(changesOf(app, 'api'), {});
  },

  async 'fits a phone, at an address with a trailing slash'({ page, app, photograph }) {
    await page.setViewportSize({ width: 375, height: 740 });
    await page.emulateMedia({ colorScheme: 'dark' });
    await page.goto(`${app.pageUrl}/`);
    await sees(page, 'Redis is up');
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375);
    await photograph('phone');
  },

  async 'lets another site change, read and frame nothing'({ context, app, otherSite }) {
    const other = await context.newPage();
    await other.goto(otherSite.url);
    const send = (url, init) =>
      other.evaluate(
        async ([url, init]) => {
          const response = await fetch(url, { credentials: 'include', ...init });
          return [response.status, await response.text()];
        },
        [url, init],
      );
    const body = JSON.stringify({ policy: 'login', changes: { mode: 'off' } });
    const json = { method: 'POST', headers: { 'Content-Type': 'application/json' }, body };
    // The app's own routes do take such a request, with the operator's cookie.
    assert.deepEqual(await send(`${app.origin}/is-operator`, json), [200, 'true']);
    for (const [route, init] of [
      ['policies/set', json],
      ['policies/set', { method: 'POST', body }],
      ['stats', {}],
    ]) {
      const [status, text] = await send(`${app.pageUrl}/api/${route}`, init);
      assert.equal(status, 403);
      assert.match(text, /another site/);
    }
    assert.deepEqual(changesOf(app, 'login'), {});

    const blocked = other.waitForEvent('requestfailed');
    await other.setContent(`<iframe src="${app.pageUrl}"></iframe>`);
    assert.match((await blocked).failure().errorText, /BLOCKED_BY_RESPONSE/);
    await other.close();
  },

  async 'says that Redis is down, and that a change has failed'({ page, redis }) {
    await redis.kill();
    await sees(page, 'Redis is down');
    await press(policyRow(page, 'login'), 'Shadow');
    await sees(page.locator('#trouble'), 'Redis did not confirm the change');
  },
};
