// Compiles against the built package, so run `npm run build` first.
import { spawnSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { examplesIn, ROOT } from './examples';

const USES = `
import * as sluice from 'nestjs-sluice';
declare const limiter: sluice.RateLimiter;
declare const policies: sluice.RateLimitPolicies;
sluice.RateLimit('api');
sluice.RateLimit({ limit: '1/m', by: (request) => request.user?.orgId });
void limiter.consume(['api', 'member'], {}, { cost: { api: 2 } });
void policies.restore('OrdersController.create');
void policies.restore(policies.list()[0].name);
// @ts-expect-error
sluice.RateLimit('apo');
// @ts-expect-error
sluice.SkipRateLimit('apo');
// @ts-expect-error
void limiter.consume('apo', {});
// @ts-expect-error
void policies.restore('apo');
// @ts-expect-error
sluice.RateLimitModule.forRoot({ global: ['apo'] });
// @ts-expect-error
sluice.RateLimitModule.forRoot({ policies: { api: { limit: '1/m' } } });
// @ts-expect-error
sluice.RateLimit({ limit: '1/m', by: (request) => request.usr });
`;

it('makes a mistyped name or request fail to compile, once they are declared', () => {
  const declared = examplesIn('docs/options.md').find((code) => code.includes('declare module'));
  const folder = join(ROOT, '.cache/declared-types');
  mkdirSync(folder, { recursive: true });
  const files = ['app.mts', 'app.cts'];
  for (const file of files) writeFileSync(join(folder, file), declared + USES);
  const compilerOptions = {
    strict: true,
    noEmit: true,
    skipLibCheck: true,
    module: 'nodenext',
    types: ['node'],
  };
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions, files }));
  const tsc = [require.resolve('typescript/bin/tsc'), '-p', folder];
  const { status, stdout } = spawnSync(process.execPath, tsc, { encoding: 'utf8' });
  expect({ status, stdout }).toEqual({ status: 0, stdout: '' });
}, 120_000);
