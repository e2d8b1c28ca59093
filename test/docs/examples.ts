import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { transformSync } from '@swc/core';

export const ROOT = join(__dirname, '../..');
export const PAGES = [
  ...readdirSync(ROOT).filter((file) => file.endsWith('.md')),
  ...readdirSync(join(ROOT, 'docs'))
    .filter((file) => file.endsWith('.md'))
    .map((file) => `docs/${file}`),
];

export function textOf(page) {
  return readFileSync(join(ROOT, page), 'utf8');
}

/** What an example may use without importing it. */
const IMPORTS = {
  '@nestjs/common': 'Body Controller Get Injectable Module Post Req',
  '@nestjs/config': 'ConfigModule ConfigService',
  '@nestjs/testing': 'Test',
  'nestjs-sluice':
    'RateLimit RateLimitDecision RateLimiter RateLimitEvents RateLimitGuard RateLimitModule SkipRateLimit type:Algorithm type:Decision type:LimitParameters type:PolicyOptions type:RateLimitOptions type:Taken',
  'nestjs-sluice/testing': 'RateLimitTester RateLimitTestingModule',
};

function withImports(code) {
  const imported = code.match(/^import [^;]+;/gm)?.join() ?? '';
  const lines = Object.entries(IMPORTS).flatMap(([source, names]) =>
    names
      .split(' ')
      .filter((name) => {
        const word = new RegExp(`\\b${name.replace('type:', '')}\\b`);
        return word.test(code) && !word.test(imported);
      })
      .map((name) => `import { ${name.replace(':', ' ')} } from '${source}';`),
  );
  return `${lines.join(' ')}\n${code}\nexport {};`;
}

/** Each TypeScript block of a page, as a module. */
export function examplesIn(page) {
  return [...textOf(page).matchAll(/^```ts\n(.*?)^```/gms)].map(([, code]) => withImports(code));
}

export function runExample(example) {
  const { transform } = jest.requireActual('../../jest.config.cjs');
  const [[, swc]] = Object.values(transform);
  const exports = {};
  new Function('exports', 'require', transformSync(example, swc).code)(exports, jest.requireActual);
  return exports;
}
