import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { NestFactory } from '@nestjs/core';
import supertest from 'supertest';
import { LIVE_FIELDS } from '../../lib/policy/policy-options';
import { inTurn, startLimiter, statuses, storeOptions, STORES, testClock } from '../support/app';
import { afterTest } from '../support/cleanup';
import { examplesIn, PAGES, ROOT, runExample, textOf } from './examples';

describe('the docs', () => {
  it('hold only examples that compile', () => {
    const folder = join(ROOT, '.cache/doc-examples');
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder, { recursive: true });
    const files = PAGES.flatMap((page) =>
      // An augmentation would reach all of the others. It has a test of its own.
      examplesIn(page)
        .filter((example) => !example.includes('declare module'))
        .map((example, index) => {
          const file = `${page.replace(/\W/g, '-')}-${index + 1}.mts`;
          writeFileSync(join(folder, file), example);
          return file;
        }),
    );
    // No paths: 'nestjs-sluice' is the built package, so run `npm run build` first.
    const compilerOptions = { paths: {}, noUnusedLocals: false, noUnusedParameters: false };
    const config = {
      extends: '../../tsconfig.json',
      compilerOptions,
      include: [],
      files: [...files, join(__dirname, 'app-stand-ins.d.ts')],
    };
    writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify(config));

    const { status, stdout } = spawnSync(
      process.execPath,
      [require.resolve('typescript/bin/tsc'), '-p', folder],
      { encoding: 'utf8' },
    );
    expect({ status, stdout }).toEqual({ status: 0, stdout: '' });
    expect(files.length).toBeGreaterThan(20);
  }, 180_000);

  it.each(PAGES)('have no broken link in %s', (page) => {
    const links = [...textOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)];
    const broken = links.filter(([, file, anchor]) => {
      const target = file ? join(dirname(page), file) : page;
      if (!existsSync(join(ROOT, target))) return true;
      const anchors = (anchor && textOf(target).match(/(?<=^#+ ).*/gm)) || [];
      return (
        anchor &&
        !anchors.some(
          (title) =>
            title
              .toLowerCase()
              .replace(/[^\w -]/g, '')
              .replaceAll(' ', '-') === anchor,
        )
      );
    });
    expect(broken.map(([link]) => link)).toEqual([]);
  });

  it('name only files and folders that exist, in the architecture', () => {
    const paths = textOf('docs/architecture.md').match(
      /(?<=`)[\w./-]+(?:\.(?:ts|jsx|lua)|\/)(?=`)/g,
    );
    const roots = ['.', 'lib', 'lib/nest', 'lib/stores/redis', 'lib/stores/redis/batch'];
    const missing = paths.filter(
      (path) => !roots.some((root) => existsSync(join(ROOT, root, path))),
    );
    expect(missing).toEqual([]);
    expect(paths.length).toBeGreaterThan(50);
  });

  it('mark as live the fields that are', () => {
    const marked = [
      ...textOf('docs/options.md').matchAll(/^\| `(\w+)` *\|[^|]*\| (?:Yes|As a number) /gm),
    ];
    expect(marked.map(([, field]) => field).sort()).toEqual([...LIVE_FIELDS].sort());
  });

  it("get a reader of the README's first example to a 429", async () => {
    const app = await NestFactory.create(runExample(examplesIn('README.md')[0]).AppModule, {
      logger: false,
    });
    afterTest(() => app.close());
    const http = supertest((await app.init()).getHttpServer());
    expect(await statuses(6, () => http.get('/'))).toEqual([200, 200, 200, 200, 200, 429]);
  });

  it('get a reader from a shadow trial to a limit', async () => {
    const { limits } = runExample(examplesIn('docs/choosing-limits.md')[0]);
    const { review } = runExample(examplesIn('docs/choosing-limits.md')[1]);
    const { limiter, stats } = await startLimiter({ ...limits, clock: testClock() });
    await inTurn(200, (user) => limiter.consume('api', { user }, { cost: 1 + (user % 40) }));
    expect(await review(stats)).toMatchObject({
      windows: [{ limit: '50/s' }, { window: '1h', max: 40, limit: '50/h' }],
      trial: { requests: 200, refused: 0, callers: 0 },
    });
  });

  it.each(STORES)('show a custom algorithm that works on the %s store', async (store) => {
    const clock = testClock();
    const { options } = runExample(`${examplesIn('docs/algorithms.md')[0]} export { options };`);
    const { limiter } = await startLimiter({ ...options, ...storeOptions(store), clock });
    const decisions = await inTurn(
      4,
      () => clock.advance(10_000) && limiter.consume('resend', { user: 1 }),
    );
    expect(decisions.map(({ retryAfterMs, degraded }) => degraded || retryAfterMs)).toEqual([
      0, 20_000, 10_000, 0,
    ]);
    await limiter.settle(decisions[3], 0);
    expect((await limiter.consume('resend', { user: 1 })).allowed).toBe(true);
  });
});
