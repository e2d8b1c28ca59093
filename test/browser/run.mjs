// Drives the admin page in headless Chromium. Run `npm run build` first.
// Screenshots go to .cache/screenshots. With --docs, one is copied to docs/images/admin.png.
import assert from 'node:assert/strict';
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { chromium } from 'playwright-core';
import { requireProgram } from '../support/programs.cjs';
import { startRedis } from '../support/redis.cjs';
import { COOKIE, startApp, startOtherSite } from './site.mjs';
import { STEPS } from './steps.mjs';
import { sendTraffic } from './traffic.mjs';

const root = join(import.meta.dirname, '../..');
const screenshot = (name) => join(root, '.cache/screenshots', `${name}.png`);
const { values: flags } = parseArgs({ options: { docs: { type: 'boolean' } } });

const browser = await chromium.launch({
  executablePath: requireProgram(['chromium', 'chromium-browser', 'google-chrome'], {
    apt: 'chromium',
    brew: 'chromium',
  }),
  args: ['--disable-gpu', '--disable-quic'],
});
const redis = await startRedis();
const app = await startApp(redis.url);
const otherSite = await startOtherSite();
try {
  await sendTraffic(app);
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 } });
  await context.addCookies([{ ...COOKIE, url: app.origin }]);
  const page = await context.newPage();
  const [urls, problems] = [[], []];
  page.on('request', (request) => urls.push(request.url()));
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('console', (message) => {
    // Some steps get a 400 or a 503 on purpose.
    const expected = /status of (400|503)/.test(message.text());
    if (message.type() === 'error' && !expected) problems.push(message.text());
  });
  await page.goto(app.pageUrl);

  const photograph = (name, options) =>
    page.screenshot({ path: screenshot(name), fullPage: true, ...options });
  for (const [name, step] of Object.entries(STEPS)) {
    await step({ page, context, app, redis, otherSite, urls, photograph }).catch(async (error) => {
      console.error(`FAILED ${name}`, problems);
      await photograph('failure');
      throw error;
    });
    console.log(`ok ${name}`);
  }
  assert.deepEqual(problems, []);
  assert.deepEqual(
    urls.filter((url) => !url.startsWith(app.pageUrl)),
    [],
  );
  console.log('ok raises no error, and loads nothing from elsewhere');
  if (flags.docs) copyFileSync(screenshot('laptop'), join(root, 'docs/images/admin.png'));
} finally {
  await browser.close();
  otherSite.close();
  await app.close();
  await redis.stop();
}
