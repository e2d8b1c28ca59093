// Drives the admin page in headless browsers. Run `npm run build` first, and name a set-up to run it alone.
// Screenshots go to .cache/screenshots. With --docs, one is copied to docs/images/admin.png.
import assert from 'node:assert/strict';
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { chromium, firefox } from 'playwright-core';
import { requireProgram } from '../support/programs.cjs';
import { startCluster, startRedis, startSentinel } from '../support/redis.cjs';
import { CHANGING } from './changing.mjs';
import { CHOOSING } from './choosing.mjs';
import { CUSTOMERS } from './customers.mjs';
import { READING } from './reading.mjs';
import { COOKIE, startApp, startOtherSite, startPrefixProxy } from './site.mjs';
import { SURROUNDINGS } from './surroundings.mjs';
import { sendTraffic } from './traffic.mjs';

const root = join(import.meta.dirname, '../..');
const screenshot = (name) => join(root, '.cache/screenshots', `${name}.png`);
const { values: flags, positionals } = parseArgs({
  options: { docs: { type: 'boolean' } },
  allowPositionals: true,
});

const launchChromium = () =>
  chromium.launch({
    executablePath: requireProgram(['chromium', 'chromium-browser', 'google-chrome'], {
      apt: 'chromium',
      brew: 'chromium',
    }),
    args: ['--disable-gpu', '--disable-quic'],
  });

const SETUPS = {
  chromium: {
    launch: launchChromium,
    startStore: startRedis,
    prepare: sendTraffic,
    steps: { ...READING, ...CHOOSING, ...CHANGING, ...SURROUNDINGS },
  },
  // With an app of its own, since it moves the clock by weeks and ends in a failover.
  customers: {
    launch: launchChromium,
    startStore: () => startSentinel().then((group) => ({ ...group, url: group.options })),
    steps: CUSTOMERS,
  },
  // On Cluster, and behind a proxy that adds to the path.
  firefox: {
    launch: () =>
      firefox.launch({
        channel: 'moz-firefox',
        executablePath: requireProgram(['firefox-esr', 'firefox'], {
          apt: 'firefox-esr',
          brew: 'firefox',
        }),
      }),
    startStore: () =>
      startCluster().then((cluster) => ({ ...cluster, url: cluster.masters[0].url })),
    startProxy: startPrefixProxy,
    prepare: sendTraffic,
    steps: { ...READING, ...CHOOSING, ...CHANGING },
  },
};

async function drive(name, steps, { context, pageUrl, ...parts }) {
  const page = await context.newPage();
  const [urls, problems] = [[], []];
  page.on('request', (request) => urls.push(request.url()));
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('console', (message) => {
    // Some steps make a request fail on purpose.
    const expected = /status of (400|409|503)|ERR_INTERNET_DISCONNECTED|ERR_FAILED/.test(
      message.text(),
    );
    if (message.type() === 'error' && !expected) problems.push(message.text());
  });
  await page.goto(pageUrl);

  const capture = (picture, options) =>
    page.screenshot({ path: screenshot(picture), fullPage: true, ...options });
  // In Firefox a screenshot adds a style, which the page's security policy reports as an error.
  const photograph = name === 'firefox' ? () => {} : capture;
  for (const [title, step] of Object.entries(steps)) {
    await step({ page, context, urls, photograph, ...parts }).catch(async (error) => {
      console.error(`FAILED ${name} ${title}`, problems);
      await capture(`${name}-failure`);
      throw error;
    });
    console.log(`ok ${name} ${title}`);
  }
  assert.deepEqual(problems, []);
  assert.deepEqual(
    urls.filter((url) => !url.startsWith(pageUrl) && url !== 'data:,'),
    [],
  );
  console.log(`ok ${name} raises no error, and loads nothing from elsewhere`);
}

async function run(name) {
  const { launch, startStore, startProxy, prepare, steps } = SETUPS[name];
  const browser = await launch();
  const redis = await startStore();
  const app = await startApp(redis.url);
  const proxy = await startProxy?.(app);
  const otherSite = await startOtherSite();
  try {
    await prepare?.(app);
    const context = await browser.newContext({ viewport: { width: 1280, height: 800 } });
    await context.addCookies([{ ...COOKIE, url: app.origin }]);
    await drive(name, steps, { context, app, redis, otherSite, pageUrl: (proxy ?? app).pageUrl });
  } finally {
    await browser.close();
    otherSite.close();
    await proxy?.stop();
    await app.close();
    await redis.stop();
  }
}

// Side by side, since each mostly waits for the page's next refresh.
await Promise.all((positionals.length > 0 ? positionals : Object.keys(SETUPS)).map(run));
if (flags.docs) copyFileSync(screenshot('laptop'), join(root, 'docs/images/admin.png'));
