// A support desk's work with paying customers, through a plan change, a period's end and a failover.
import assert from 'node:assert/strict';
import { until } from '../support/redis.cjs';
import {
  apply,
  buttonIn,
  card,
  lookUp,
  meetsWcag,
  press,
  pressAndApply,
  sees,
  seesNo,
} from './page.mjs';
import { PLANS, TIERS } from './site.mjs';

const GLOBEX = { org: 'globex' };
const DAY = 86_400_000;
const usedBy = async ({ limiter }, caller) =>
  (await limiter.peek('monthly', caller)).limits.map(({ used }) => used);
const moveTo = ({ clock }, date) => clock.advance(Date.parse(date) - clock());

export const CUSTOMERS = {
  async "shows a new customer's billing date, and then its days and credits"({
    page,
    app,
    photograph,
  }) {
    moveTo(app, '2090-01-02T09:00Z');
    PLANS.globex = ['600/m', { quota: 9000, window: 'calendar-month', anchor: '2089-12-12' }];
    await lookUp(page, 'org', 'globex');
    const monthly = card(page, 'monthly');
    await sees(monthly, 'Resets on 12 January 2090, 00:00 UTC');
    for (const cost of [300, 500, 0, 400]) {
      app.clock.advance(DAY);
      await app.limiter.consume('monthly', GLOBEX, { cost });
    }
    await app.limiter.grant('monthly', GLOBEX, 250, { expires: '2090-01-20' });
    await app.limiter.grant('monthly', GLOBEX, 100);
    await sees(monthly, '1,200 used in the last 30 days');
    await sees(monthly, '250 until 20 January 2090, 00:00 UTC · 100 with no end');
    await monthly.getByRole('img', { name: 'by day' }).waitFor();
    await photograph('customer', { fullPage: false });
    await meetsWcag(page);
  },

  async 'lets no double tap confirm a reset, on a phone'({ page, app, photograph }) {
    await page.setViewportSize({ width: 375, height: 740 });
    const confirm = page.locator('#confirm');
    // The second tap is put right on Apply, as soon as that is there.
    await buttonIn(card(page, 'monthly'), 'Reset usage').evaluate(async (button) => {
      button.click();
      await new Promise((resolve) => setTimeout(resolve));
      document.querySelector('#confirm [type=submit]').click();
    });
    await confirm.getByRole('button', { name: 'Apply', disabled: false }).waitFor();
    assert.deepEqual(await usedBy(app, GLOBEX), [400, 1200]);
    await confirm.getByLabel('Everything').check();
    await sees(confirm, 'cannot be undone');
    await sees(confirm.getByRole('row', { name: 'monthly period' }), '1,200');
    await photograph('phone-reset', { fullPage: false });
    await meetsWcag(page);
    await press(confirm, 'Cancel');
    await photograph('phone-customer', { fullPage: false });
    await page.setViewportSize({ width: 1280, height: 800 });
  },

  async 'resets the short limits alone by default, and keeps the figures'({ page, app }) {
    await pressAndApply(card(page, 'monthly'), 'Reset usage');
    assert.deepEqual(await usedBy(app, GLOBEX), [0, 1200]);
    await sees(page.locator('#caller-history'), '400 used → 0');
  },

  async "starts an override from the customer's limits, and says which would go"({
    page,
    photograph,
  }) {
    const [dialog, confirm] = [page.locator('#caller'), page.locator('#confirm')];
    const limit = dialog.getByLabel('New limits');
    assert.equal(await limit.inputValue(), '600/m, 9000/calendar-month');
    await limit.fill('600/m, 9500/calendar-month');
    await pressAndApply(dialog, 'Override');
    await sees(card(page, 'monthly'), '1,200 of 9,500 used');
    await sees(card(page, 'monthly'), 'Resets on 12 January 2090');
    await limit.fill('120/m');
    await dialog.getByLabel('For', { exact: true }).fill('60');
    await press(dialog, 'Override');
    await sees(dialog.getByRole('alert'), "The duration is '60'");
    await dialog.getByLabel('For', { exact: true }).fill('');
    await press(dialog, 'Override');
    await sees(confirm, 'It will no longer be held to 9,500 per monthly period.');
    await sees(confirm, 'It cannot spend its 350 credits');
    await photograph('override', { fullPage: false });
    await apply(page);
    await sees(card(page, 'monthly'), '1,200 used, per monthly period');
    await pressAndApply(dialog, 'Ban');
    await sees(card(page, 'monthly'), /^Banned/);
    await sees(card(page, 'monthly'), '1,200 of 9,000 used');
    await sees(card(page, 'monthly'), '350 credits');
    await pressAndApply(card(page, 'monthly'), 'Remove override');
  },

  async "follows a plan change, a debt and the period's end"({ page, app }) {
    const monthly = card(page, 'monthly');
    PLANS.globex = { quota: 2000, window: 'calendar-month', anchor: '2089-12-12' };
    await app.limiter.refresh(GLOBEX);
    await sees(monthly, '1,200 of 2,000 used');
    await app.limiter.charge('monthly', GLOBEX, 1200);
    await sees(monthly, 'A debt of 50');
    await sees(monthly, 'Refused until 12 January 2090, 00:00 UTC');
    moveTo(app, '2090-01-12');
    await sees(monthly, 'Resets on 12 February 2090, 00:00 UTC');
    await sees(monthly, /^Allowed$/);
    await press(page.locator('#caller'), 'Close');
  },

  async 'opens an account from a list with its new tier and its organisation'({ page, app }) {
    await app.limiter.consume('api', { apiKey: 'shop.key' });
    TIERS.acme = 'enterprise';
    await app.limiter.refresh({ org: 'acme' });
    await press(page.locator('#by-requests'), 'shop');
    await sees(card(page, 'api'), 'API key shop · Tier enterprise');
    await sees(card(page, 'monthly'), 'Organisation acme');
    await pressAndApply(page.locator('#caller'), 'Ban');
    await sees(page.locator('#overrides'), /^shop$/);
    await press(page.locator('#caller'), 'Close');
    TIERS.acme = 'pro';
  },

  async 'opens the caller of a pasted hash, and explains one that is none'({ page, app }) {
    const { caller } = await app.policies.lookUp('api', { account: 'shop' });
    const dialog = await lookUp(page, 'user', caller.id);
    await sees(card(page, 'api'), 'API key shop');
    await press(dialog, 'Close');
    await lookUp(page, 'id', 'shop');
    await sees(page.locator('#look-up'), "The id is 'shop': no caller has such an id");
  },

  async 'bans an address everywhere by default, once for a double click'({
    page,
    app,
    photograph,
  }) {
    const [caller, confirm] = [{ ip: '203.0.113.9' }, page.locator('#confirm')];
    await app.limiter.consume('login', caller);
    await press(page.locator('#by-requests'), caller.ip);
    await press(page.locator('#caller'), 'Ban');
    await sees(confirm, 'except for requests counted by API key or User');
    await photograph('ban', { fullPage: false });
    await buttonIn(confirm, 'Apply').dblclick();
    await confirm.waitFor({ state: 'hidden' });
    const reasons = () =>
      Promise.all(
        ['login', 'api', 'flood'].map(
          async (name) => (await app.limiter.peek(name, caller)).reason,
        ),
      );
    assert.deepEqual(await reasons(), ['denied', 'denied', 'denied']);
    assert.equal((await app.policies.history({ policy: 'login', caller })).length, 1);
    assert.deepEqual(app.policies.overrides('vendor'), []);
    await pressAndApply(card(page, 'login'), 'Remove override');
    assert.deepEqual(await reasons(), [undefined, undefined, undefined]);
    await press(page.locator('#caller'), 'Close');
  },

  async 'offers no Cancel once a change is sent, and retries after a lost reply'({ page, app }) {
    const [dialog, confirm] = [await lookUp(page, 'org', 'globex'), page.locator('#confirm')];
    let loseReply;
    const slowness = new Promise((resolve) => (loseReply = resolve));
    const slowly = (route) => slowness.then(() => route.fetch()).then(() => route.abort());
    await page.route('**/overrides/set', slowly, { times: 1 });
    await dialog.getByLabel('For', { exact: true }).fill('1h');
    await press(dialog, 'Ban');
    await press(confirm, 'Apply');
    await sees(confirm, 'Saving…');
    await buttonIn(confirm, 'Cancel').click({ force: true });
    for (const key of ['Escape', 'Escape']) await page.keyboard.press(key);
    await sees(confirm, 'Saving…');
    loseReply();
    await sees(confirm, 'The change may have been saved');
    await seesNo(confirm, 'Cancel');
    app.clock.advance(20_000);
    await apply(page);
    const [latest, before] = await app.policies.history({ caller: GLOBEX });
    assert.deepEqual([latest.action, before.action], ['override', 'removeOverride']);
    await press(dialog, 'Close');
  },

  async 'pages through the history, and filters it'({ page, app, photograph }) {
    const history = page.locator('#history');
    for (let user = 0; user < 60; user++)
      await app.policies.override('search', { user: `u-${user}` }, { limit: '1/m' });
    await sees(history, 'u-59');
    await seesNo(history, 'globex');
    await press(page, 'Older');
    await sees(history, 'globex');
    await page.getByLabel('Caller of the changes').fill('U-5');
    await sees(history, 'u-59');
    await seesNo(history, 'u-49');
    await page.getByLabel('Policy of the changes').selectOption('monthly');
    await sees(history, 'No such change is on record');
    await page.getByLabel('Caller of the changes').fill('');
    await sees(history, 'granted credits');
    await photograph('history');
    await meetsWcag(page);
  },

  async 'shows the same customer after a failover, and changes it'({ page, app, redis }) {
    const dialog = await lookUp(page, 'org', 'globex');
    await app.limiter.grant('monthly', GLOBEX, 500);
    const offsetOf = async ({ admin }) =>
      Number(/master_repl_offset:(\d+)/.exec(await admin.info())[1]);
    const written = await offsetOf(redis.master);
    await until(async () => (await offsetOf(redis.replica)) >= written);
    await redis.master.kill();
    await until(async () => (await redis.masterPort()) === redis.replica.port, 30_000);
    await until(
      () =>
        app.limiter.grant('monthly', GLOBEX, 7, { id: 'late' }).then(
          () => true,
          () => false,
        ),
      30_000,
    );
    await sees(card(page, 'monthly'), /^Banned/);
    await pressAndApply(card(page, 'monthly'), 'Remove override');
    await sees(card(page, 'monthly'), '507 credits');
    await sees(page.locator('#caller-history'), 'removed an override');
    await seesNo(dialog, 'Redis is down');
    assert.equal((await app.limiter.consume('monthly', GLOBEX)).allowed, true);
  },
};
