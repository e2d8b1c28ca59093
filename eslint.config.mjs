import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';
import noImportCycle from './scripts/no-import-cycle.mjs';

// What each folder of lib may import, besides the shared ones. Only Nest's side sees Nest.
const SHARED = ['util', 'calendar', 'model'];
const INNER = {
  algorithms: ['generated'],
  policy: ['algorithms'],
  callers: ['policy'],
  http: ['policy', 'callers'],
  overload: ['policy', 'callers', 'http'],
  telemetry: ['policy', 'overload'],
  stores: ['algorithms', 'generated', 'telemetry'],
  limiter: ['algorithms', 'policy', 'callers', 'http', 'overload', 'telemetry', 'stores'],
};
const WITHOUT_NEST = [...SHARED, ...Object.keys(INNER)];
const INTEGRATIONS = ['admin', 'gateway', 'otel', 'prometheus', 'swagger', 'testing'];
const FOLDERS = [...WITHOUT_NEST, 'generated', 'core', 'nest', ...INTEGRATIONS];

function mayImport(folder, allowed, packages = []) {
  const others = FOLDERS.filter((other) => other !== folder && !allowed.includes(other));
  const patterns = [
    {
      regex: `^(\\.\\./)+((${others.join('|')})/|index|rate-limit\\.module)`,
      message: `lib/${folder} may import only from: ${allowed.join(', ') || 'itself'}.`,
    },
    ...packages.map((name) => ({ group: [name], message: `lib/${folder} knows nothing of it.` })),
  ];
  return {
    files: [`lib/${folder}/**`],
    rules: { 'no-restricted-imports': ['error', { patterns }] },
  };
}

export default defineConfig(
  { ignores: ['**/dist', 'lib/generated', 'coverage', '.cache'] },
  js.configs.recommended,
  tseslint.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ['**/*.cjs'], rules: { '@typescript-eslint/no-require-imports': 'off' } },
  {
    files: ['lib/**/*.ts', 'sample/**/*.ts'],
    languageOptions: { parserOptions: { projectService: true } },
    plugins: { local: { rules: { 'no-import-cycle': noImportCycle } } },
    rules: {
      'local/no-import-cycle': 'error',
      'no-duplicate-imports': 'error',
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-floating-promises': 'error',
    },
  },
  {
    files: ['lib/admin/page/**/*.{js,jsx}'],
    languageOptions: { globals: globals.browser },
    rules: {
      // Callers choose their own names, so the page never turns text into HTML.
      'no-restricted-properties': [
        'error',
        ...['innerHTML', 'outerHTML', 'insertAdjacentHTML'].map((property) => ({ property })),
      ],
      'no-restricted-syntax': ['error', "JSXAttribute[name.name='dangerouslySetInnerHTML']"],
    },
  },
  { files: ['test/browser/**'], languageOptions: { globals: globals.browser } },
  { files: ['test/**'], languageOptions: { globals: globals.jest } },
  SHARED.map((folder, rank) => mayImport(folder, SHARED.slice(0, rank), ['@nestjs/*', 'ioredis'])),
  Object.entries(INNER).map(([folder, allowed]) =>
    mayImport(
      folder,
      [...SHARED, ...allowed],
      ['@nestjs/*', ...(folder === 'stores' ? [] : ['ioredis'])],
    ),
  ),
  mayImport('core', WITHOUT_NEST, ['@nestjs/*', 'ioredis']),
  mayImport('nest', WITHOUT_NEST),
  INTEGRATIONS.map((folder) => mayImport(folder, [...WITHOUT_NEST, 'generated', 'nest'])),
);
