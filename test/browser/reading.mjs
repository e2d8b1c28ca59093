// What an operator reads on the page.
import assert from 'node:assert/strict';
import { card, lookUp, meetsWcag, press, pressAndApply, sees, seesNo } from './page.mjs';
import { API_KEY } from './site.mjs';

export const READING = {
  async 'shows health, load, charts, top callers, alerts and overrides'({ page, photograph }) {
    await sees(page, 'Redis is up');
    await sees(page.locator('#overload'), 'Shed in shadow since start-up');
    await sees(page.locator('#by-requests li').first(), 'storefront');
    await sees(page.locator('#by-refusals li').first(), '203.0.113.42');
    await sees(page.locator('#near-limit li', { hasText: '198.51.100.7' }), '80% used, 1 left');
    await sees(page.locator('#overrides'), 'Banned for 6 h');
    await photograph('laptop');
    await meetsWcag(page);
    for (const chart of ['#rates', '#latency']) {
      await page.locator(`${chart} .u-over`).hover();
      await sees(page.locator(`${chart} .u-series`).nth(1), /^\d*\.?\d*[1-9]/);
    }
    await page.locator('#top-policy').selectOption('login');
    await sees(page.locator('#by-requests li').first(), '198.51.100.7');
    await page.locator('#top-policy').selectOption('');
  },

  async 'keeps shadow refusals apart from real ones'({ page }) {
    await sees(page.locator('#by-shadow'), 'u-20417');
    await seesNo(page.locator('#by-refusals'), 'u-20417');
    await seesNo(page.locator('#by-shadow'), '203.0.113.42');
    await sees(page.locator('#policies'), /\d refused in shadow/);
  },

  async "opens a top caller with its tier's limits, and keeps up with it"({ page, app }) {
    const caller = { apiKey: 'mobile-app.key' };
    const { used } = (await app.limiter.peek('api', caller)).limits[1];
    assert.ok(used > 120);
    await press(page.locator('#by-requests'), 'mobile-app');
    await sees(card(page, 'api'), `${used} of 1,000 used, per 1 min`);
    await sees(card(page, 'api'), 'Tier pro');
    await sees(card(page, 'api'), /^Allowed$/);
    await app.limiter.consume('api', caller, { cost: 7 });
    await sees(card(page, 'api'), `${used + 7} of 1,000 used`);
    await press(page.locator('#caller'), 'Close');
  },

  async "shows all of a customer's policies, with exact periods"({ page, photograph }) {
    const dialog = await lookUp(page, 'apiKey', 'storefront.key');
    await sees(card(page, 'api'), 'Its override');
    await sees(card(page, 'monthly'), 'Organisation acme · Its plan');
    await sees(card(page, 'monthly'), /of 50,000 used, per calendar month/);
    await sees(dialog, 'no override → 2000/m');
    await photograph('caller', { fullPage: false });
    await meetsWcag(page);
    await press(dialog, 'Close');
    await lookUp(page, 'user', 'u-20417');
    await sees(card(page, 'exports'), '0 of 3 used, per 1 h 30 min');
    await sees(card(page, 'search'), 'Nothing is refused: search is in shadow mode');
    await press(dialog, 'Close');
  },

  async "shows an organisation's credits and its pause, which a reset ends"({ page, app }) {
    const [acme, monthly] = [{ org: 'acme' }, card(page, 'monthly')];
    await app.limiter.grant('monthly', acme, 2500, { author: 'billing' });
    await app.limiter.pause('monthly', acme, '90m');
    const dialog = await lookUp(page, 'org', 'acme');
    await sees(monthly, '2,500 credits');
    await sees(monthly, 'Paused for 1 h 30 min');
    await sees(dialog, 'billing granted credits under monthly for acme');
    await sees(dialog, 'set a pause under monthly');
    await pressAndApply(monthly, 'Reset usage');
    await sees(monthly, /^Allowed$/);
    await sees(monthly, '2,500 credits');
    await press(dialog, 'Close');
  },

  async 'says that a tier or an API key is unknown'({ page }) {
    const dialog = await lookUp(page, 'user', 'u-20417', 'fre');
    await sees(card(page, 'api'), "There is no tier 'fre'");
    await press(dialog, 'Close');
    await lookUp(page, 'apiKey', 'sk_live_mistyped');
    await sees(dialog, 'The app does not know this API key');
    await seesNo(dialog, /used|Ban/);
    await press(dialog, 'Close');
  },

  async 'says why a ban has no effect'({ page, app }) {
    await app.policies.override('search', { user: 'u-20417' }, { limit: 'deny' });
    const why = 'Ban has no effect: search is in shadow mode';
    await sees(page.locator('#overrides'), why);
    await press(page.locator('#overrides'), 'u-20417');
    await sees(card(page, 'search'), why);
    await seesNo(card(page, 'search'), /Banned|^Refused/);
    await press(page.locator('#caller'), 'Close');
    await app.policies.removeOverride('search', { user: 'u-20417' });
  },

  async 'looks up an API key without showing it or putting it in a URL'({ page, urls }) {
    const dialog = await lookUp(page, 'apiKey', API_KEY);
    await sees(dialog, /^[1-9]\d* of 120 used/);
    assert.equal(await page.locator('[name=caller]').getAttribute('type'), 'password');
    assert.equal(await page.locator('[name=caller]').inputValue(), '');
    assert.ok(![await page.content(), ...urls].some((text) => text.includes(API_KEY)));
    await press(dialog, 'Close');
  },

  async 'says what is wrong with an address, until it is corrected'({ page }) {
    await lookUp(page, 'ip', 'nowhere');
    await sees(page.locator('#look-up'), 'give an IPv4 or IPv6 address');
    await page.locator('[name=caller]').fill('198');
    await seesNo(page.locator('#look-up'), 'give an IPv4');
    const dialog = await lookUp(page, 'ip', '198.51.100.7');
    await sees(card(page, 'login'), '5 of 5 used');
    await press(dialog, 'Close');
  },
};
