// What helps an operator to find routes without a limit, and to choose a number.
import assert from 'node:assert/strict';
import { meetsWcag, policyRow, press, sees, seesNo } from './page.mjs';

export const CHOOSING = {
  async 'lists the routes, and marks those with no limit in force'({ page, app }) {
    const row = (path) => page.locator('#routes li').filter({ hasText: `GET /v1/${path}` });
    await sees(row('invoices'), /^No limit$/);
    await sees(row('invoices'), 'flood: 6000/m (edge)');
    await sees(row('health'), 'Skipped');
    await sees(row('search'), 'No limit in force');
    await sees(page, 'Routes: 2 with no limit');
    await app.policies.set('search', { mode: 'enforce' });
    await seesNo(row('search'), 'No limit');
    await page.getByLabel('Search the routes').fill(' no LIMIT');
    await row('health').waitFor({ state: 'detached' });
    assert.equal(await page.locator('#routes li').count(), 1);
    await page.getByLabel('Search the routes').fill('');
    await app.policies.set('search', { mode: 'shadow' });
    await sees(row('search'), 'No limit in force');
  },

  async "plots what callers use against a policy's limits"({ page, app, photograph }) {
    const [, minute] = await app.stats.suggest('api', { tier: 'pro' });
    await press(policyRow(page, 'api'), 'Usage');
    const dialog = page.locator('#usage');
    await sees(dialog, /^120\/m$/);
    assert.equal(await dialog.getByRole('img').count(), 2);
    await photograph('usage', { fullPage: false });
    await meetsWcag(page);
    await dialog.getByLabel('Tier').selectOption('pro');
    await sees(dialog, /^1000\/m$/);
    assert.ok(minute.max > 120);
    await sees(dialog, `and the busiest about ${minute.max}.`);
    await dialog.getByLabel('Tier').selectOption('enterprise');
    await sees(dialog, 'There is no limit with a window here');
    await press(dialog, 'Close');
  },

  async 'says whom a lower limit would have refused'({ page, app, photograph }) {
    const { requests, refused } = await app.stats.whatIf('api', '30/m');
    assert.ok(refused > 0);
    const [editor, confirm] = [page.locator('#editor'), page.locator('#confirm')];
    const review = async (limit) => {
      await editor.locator('[name=limit]').first().fill(limit);
      await editor.locator('button[type=submit]').click();
      await sees(confirm, 'After');
    };
    await press(policyRow(page, 'api'), 'Edit');
    await review('20/s, 30/m, 500/h');
    const [some, all] = [refused, requests].map((count) => count.toLocaleString('en'));
    await sees(confirm, `30/m would have refused ${some} of ${all} requests`);
    await sees(confirm, 'No figures tell whom 500/h would refuse');
    await seesNo(confirm, '20/s would');
    await photograph('what-if', { fullPage: false });
    await press(confirm, 'Cancel');
    await review('20/s, 900/m');
    await seesNo(confirm, 'would have refused');
    await press(confirm, 'Cancel');
    await page.keyboard.press('Escape');
    await editor.waitFor({ state: 'detached' });
  },
};
