// What an operator changes on the page. Each step checks the limiter as well.
import assert from 'node:assert/strict';
import {
  apply,
  buttonIn,
  card,
  changesOf,
  meetsWcag,
  policyRow,
  press,
  pressAndApply,
  sees,
  seesNo,
} from './page.mjs';
import { HTML_NAME } from './site.mjs';

const HTML_USER = { user: HTML_NAME };

const latestEntry = (page) => page.locator('#history li').first();
const hasFocus = (place) => place.and(place.page().locator(':focus')).waitFor();
const errorBeside = async (field) =>
  field.page().locator(`#${await field.getAttribute('aria-describedby')}`);

export const CHANGING = {
  async 'resets, overrides, bans and frees a caller whose name is HTML'({ page, app }) {
    await press(page.locator('#by-requests'), HTML_NAME);
    const [dialog, api] = [page.locator('#caller'), card(page, 'api')];
    await sees(api, /^[1-9]\d* of 120 used/);
    await pressAndApply(api, 'Reset usage');
    await sees(api, /^0 of 120 used/);
    assert.equal((await app.limiter.peek('api', HTML_USER)).limits[1].remaining, 120);

    await dialog.getByLabel('New limit').fill('lots');
    await press(dialog, 'Override');
    await sees(dialog.getByRole('alert'), "'lots'");
    await dialog.getByLabel('New limit').fill('7/m');
    await dialog.locator('[name=duration]').fill('90m');
    await pressAndApply(dialog, 'Override');
    await sees(api, '7/m for 1 h 30 min');
    assert.equal((await app.limiter.consume('api', HTML_USER)).quota, 7);

    await press(dialog, 'Ban');
    await page.getByLabel('Only under api').check();
    await page.getByLabel('Note').fill(HTML_NAME);
    await apply(page);
    await sees(api, /^Banned/);
    assert.equal((await app.limiter.consume('api', HTML_USER)).reason, 'denied');
    const [{ author, note }] = await app.policies.history();
    assert.deepEqual([author, note], ['on-call', HTML_NAME]);
    await pressAndApply(api, 'Remove override');
    await sees(api, /^Allowed$/);
    assert.equal((await app.limiter.consume('api', HTML_USER)).allowed, true);
    await press(dialog, 'Close');
  },

  async 'undoes the removal of a ban, and then the ban'({ page, app }) {
    await sees(latestEntry(page), 'removed an override');
    await press(latestEntry(page), 'Undo');
    await apply(page);
    const { reason, retryAfterMs } = await app.limiter.consume('api', HTML_USER);
    assert.deepEqual([reason, retryAfterMs], ['denied', 90 * 60_000]);
    await sees(latestEntry(page), 'no override → Banned until');
    await press(latestEntry(page), 'Undo');
    await apply(page);
    assert.equal((await app.limiter.consume('api', HTML_USER)).allowed, true);
  },

  async 'edits tiers in a form, with each error beside its field'({ page, app, photograph }) {
    const editor = page.locator('#editor');
    const limit = editor.locator('[name=limit]');
    const [name, tierLimit] = ['Name', 'Limit'].map((part) =>
      editor.getByLabel(`${part} of the tier`).last(),
    );
    await press(policyRow(page, 'api'), 'Edit');
    await press(editor.locator('#tiers .row').last(), 'Remove');
    await press(editor, 'Add a tier');
    await name.fill('PRO');
    await tierLimit.fill('{ "quota": 50');
    await press(editor, 'Review');
    await sees(await errorBeside(name), 'Another row has this tier');
    await name.fill('team');
    await limit.fill('5/M');
    await press(editor, 'Review');
    await sees(await errorBeside(limit), 'minutes or months');
    await sees(await errorBeside(tierLimit), "write a limit such as '100/m'");
    await hasFocus(limit);
    await photograph('editor', { fullPage: false });
    await meetsWcag(page);

    await limit.fill('30/s, 1,000/h');
    await tierLimit.fill("{ quota: 50, window: '1s' }");
    await press(editor, 'Review');
    await sees(page.locator('#confirm'), 'tier team');
    assert.deepEqual(await page.locator('#confirm td').allTextContents(), [
      ...['20/s, 120/m', '30/s, 1,000/h'],
      ...['unlimited', 'not set'],
      ...['not set', '50/1s'],
    ]);
    assert.deepEqual(changesOf(app, 'api'), {});
    await photograph('confirm', { fullPage: false });
    await meetsWcag(page);
    await apply(page);
    await sees(policyRow(page, 'api'), 'team: 50/1s');
    await hasFocus(buttonIn(policyRow(page, 'api'), 'Edit'));
    assert.deepEqual(changesOf(app, 'api'), {
      limit: '30/s, 1,000/h',
      tiers: { enterprise: null, team: { quota: 50, window: '1s' } },
    });
  },

  async "opens the editor with the policy's values, and focuses a new row"({ page }) {
    const editor = page.locator('#editor');
    await press(policyRow(page, 'search'), 'Edit');
    assert.equal(await editor.locator('[name=mode]').inputValue(), 'shadow');
    await press(editor, 'Add a country');
    await hasFocus(editor.getByLabel('Name of the country'));
    await press(editor, 'Review');
    await sees(page.locator('#confirm'), 'This would change nothing');
    await page.keyboard.press('Escape');
    await hasFocus(buttonIn(editor, 'Review'));
    await press(editor, 'Close');
  },

  async 'undoes the edit of the tiers, and leaves nothing lying over the code'({ page, app }) {
    await sees(latestEntry(page), 'limit: 20/s, 120/m → 30/s, 1,000/h');
    await press(latestEntry(page), 'Undo');
    await apply(page);
    assert.deepEqual(changesOf(app, 'api'), {});
  },

  async "tells of another operator's change, before and during the question"({ page, app }) {
    const [editor, confirm] = [page.locator('#editor'), page.locator('#confirm')];
    await press(policyRow(page, 'login'), 'Edit');
    await editor.locator('[name=limit]').fill('9/15m');
    await app.policies.set('login', { limit: '6/15m', block: '1m' });
    await press(editor, 'Review');
    await sees(confirm, 'This has changed since you saw it. limit: 5/15m → 6/15m');
    await sees(confirm, '6/15m');
    await app.policies.set('login', { limit: '7/15m' }, { author: HTML_NAME, note: HTML_NAME });
    await press(confirm, 'Apply');
    await sees(confirm, 'nothing was saved');
    await sees(confirm, '7/15m');
    assert.equal(changesOf(app, 'login').limit, '7/15m');
    await apply(page);
    assert.deepEqual(changesOf(app, 'login'), { limit: '9/15m', block: '1m' });
    await sees(page.locator('#history b'), HTML_NAME);
    await sees(page.locator('#history q'), HTML_NAME);
    assert.equal(await page.locator('img').count(), 0);
  },

  async 'asks before it switches or restores a policy'({ page, app }) {
    const row = policyRow(page, 'login');
    await press(row, 'Shadow');
    await sees(page.locator('#confirm'), /^enforce$/);
    await press(page.locator('#confirm'), 'Cancel');
    assert.equal(changesOf(app, 'login').mode, undefined);
    await press(row, 'Shadow');
    await apply(page);
    await hasFocus(buttonIn(row, 'Enforce'));
    await press(row, 'Restore');
    await apply(page);
    await seesNo(row, 'changed');
    await hasFocus(page.locator('#policies'));
    assert.deepEqual(changesOf(app, 'login'), {});
  },

  async 'asks before it bans a caller that stands for everyone'({ page, app }) {
    const dialog = page.locator('#caller');
    await page.locator('#top-policy').selectOption('vendor');
    await press(page.locator('#by-requests'), 'all');
    await press(dialog, 'Ban');
    await page.getByLabel('Note').fill('Their outage');
    await sees(page.locator('#confirm'), 'no override');
    assert.deepEqual(app.policies.overrides('vendor'), []);
    await apply(page);
    await sees(dialog.locator('q'), 'Their outage');
    assert.equal((await app.limiter.consume('vendor', {})).reason, 'denied');
    await press(dialog, 'Close');
    await page.locator('#top-policy').selectOption('');
  },

  async 'shows a new limit before it is enforced'({ page, app }) {
    const confirm = page.locator('#confirm');
    await press(policyRow(page, 'search'), 'Enforce');
    await sees(confirm, 'It will enforce 40/m.');
    await app.policies.set('search', { limit: '1/h' });
    await press(confirm, 'Apply');
    await sees(confirm, 'limit: 40/m → 1/h');
    await sees(confirm, 'It will enforce 1/h.');
    assert.equal(changesOf(app, 'search').mode, 'shadow');
    await apply(page);
    assert.deepEqual(changesOf(app, 'search'), { limit: '1/h' });
  },

  async 'takes and shows a growing block'({ page, app }) {
    const [row, block] = [policyRow(page, 'exports'), page.getByLabel('Block for')];
    await app.policies.set('exports', { block: ['1m', '5m'] });
    await sees(row, 'blocks for 1m, 5m');
    await press(row, 'Edit');
    assert.equal(await block.inputValue(), '1m, 5m');
    await block.fill('1m, soon');
    await press(page.locator('#editor'), 'Review');
    await sees(await errorBeside(block), 'soon');
    await block.fill('1m, 10m, 1h');
    await pressAndApply(page.locator('#editor'), 'Review');
    await sees(row, 'blocks for 1m, 10m, 1h');
    await app.policies.restore('exports');
  },

  async 'stays open in several tabs, whatever the edge refuses'({ page, context, app }) {
    await press(policyRow(page, 'flood'), 'Edit');
    await page.locator('#editor [name=limit]').fill('1/h');
    await page.getByLabel('Block for').fill('1h');
    await pressAndApply(page.locator('#editor'), 'Review');
    const asStranger = async () => (await fetch(`${app.pageUrl}/api/stats`)).status;
    const answers = [];
    while (answers.length < 5) answers.push(await asStranger());
    assert.deepEqual(answers, [403, 403, 403, 429, 429]);

    const tabs = await Promise.all([1, 2].map(() => context.newPage()));
    for (const tab of tabs) {
      await tab.goto(page.url());
      await sees(policyRow(tab, 'flood'), '1/h');
    }
    await pressAndApply(policyRow(tabs[1], 'flood'), 'Restore');
    for (const tab of tabs) await tab.close();
    await page.bringToFront();
    await seesNo(policyRow(page, 'flood'), '1/h');
    await app.limiter.reset('flood', { ip: '127.0.0.1' });
  },

  async 'keeps the focus on a caller that moves in its list'({ page, app }) {
    const list = page.locator('#by-refusals');
    const refuse = (ip, times) =>
      Promise.all(Array.from({ length: times }, () => app.limiter.consume('login', { ip })));
    await buttonIn(list, '198.51.100.7').focus();
    await refuse('192.0.2.1', 600);
    await sees(list, '192.0.2.1');
    await hasFocus(buttonIn(list, '198.51.100.7'));
    await page.keyboard.press('Enter');
    await sees(card(page, 'login'), 'of 5 used');
    await refuse('192.0.2.2', 700);
    await sees(list, '192.0.2.2');
    await page.keyboard.press('Escape');
    await hasFocus(buttonIn(list, '198.51.100.7'));
  },
};
