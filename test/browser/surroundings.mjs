// The page on a phone, beside another site, and through an outage.
import assert from 'node:assert/strict';
import { apply, changesOf, meetsWcag, policyRow, press, sees, seesNo } from './page.mjs';

export const SURROUNDINGS = {
  async 'fits a phone, at an address with a trailing slash'({ page, app, photograph }) {
    await page.setViewportSize({ width: 375, height: 740 });
    await page.emulateMedia({ colorScheme: 'dark' });
    await page.goto(`${app.pageUrl}/`);
    await sees(page, 'Redis is up');
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375);
    for (const section of await page.locator('main > section').all())
      assert.equal((await section.boundingBox()).width, 355);
    await photograph('phone');
    await meetsWcag(page);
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

  async 'says when it is out of date, and stops saying so'({ page, context }) {
    await context.setOffline(true);
    await sees(page.locator('#trouble'), 'Not up to date. The app does not answer.');
    await seesNo(page, 'Redis is up');
    await context.setOffline(false);
    await seesNo(page, 'Not up to date');
  },

  async 'shows an outage and what the journal owes, until both are over'({
    page,
    app,
    redis,
    photograph,
  }) {
    await redis.kill();
    await sees(page.locator('#trouble'), 'Redis is down');
    for (let call = 0; call < 8; call++)
      await app.limiter.consume('exports', { user: 'in-outage' });
    await sees(policyRow(page, 'exports'), '3 allowed · 5 refused · 8 decided without Redis');
    await sees(page.locator('#by-refusals'), 'in-outage');
    await sees(page, /journal has \d+ entr/);
    await sees(page.locator('#history'), 'cannot be read just now');
    await photograph('outage', { fullPage: false });
    await press(policyRow(page, 'login'), 'Shadow');
    await press(page.locator('#confirm'), 'Apply');
    await sees(page.locator('#confirm'), 'Redis did not confirm the change');
    await redis.start();
    await seesNo(page, /Redis is down|did not confirm|journal has/);
    await sees(page.locator('#history'), 'Changes are in force, but their history has been lost');
    await apply(page);
    assert.deepEqual(changesOf(app, 'login'), { mode: 'shadow' });
  },
};
