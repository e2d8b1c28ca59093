const { availableParallelism } = require('node:os');

// Nest 12 is ESM only, so Jest compiles it to CommonJS along with our TypeScript.
const swc = {
  jsc: {
    parser: { syntax: 'typescript', decorators: true },
    transform: { legacyDecorator: true, decoratorMetadata: true, useDefineForClassFields: false },
    target: 'es2022',
    keepClassNames: true,
  },
  module: {
    type: 'commonjs',
    // Loaded on first use, since many files import test/support/app and start no HTTP server.
    lazy: ['@nestjs/platform-express', '@nestjs/platform-fastify', 'supertest'],
  },
};

// Jest's sandbox reads each global through a proxy. Passing these in saves a third of the CPU time.
const BUILT_INS =
  'Array Function JSON Map Math Number Object Promise Reflect Set String Symbol WeakMap';

module.exports = {
  rootDir: __dirname,
  testMatch: ['<rootDir>/test/**/*.spec.ts'],
  testPathIgnorePatterns: [
    '/node_modules/',
    // These have commands of their own.
    '<rootDir>/test/(brokers|long|platforms|proxies|upgrade)/',
  ],
  transform: {
    '\\.ts$': ['@swc/jest', swc],
    // Not inline, as is the default: every test file would read and scan the maps again.
    '\\.js$': ['@swc/jest', { ...swc, sourceMaps: true }],
  },
  transformIgnorePatterns: [
    '/node_modules/(?!(.*/)?(@nestjs|path-to-regexp|cookie|content-disposition)/)',
    '<rootDir>/dist/',
  ],
  moduleNameMapper: {
    '^nestjs-sluice$': '<rootDir>/lib/index.ts',
    '^nestjs-sluice/(\\w+)$': '<rootDir>/lib/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': ['$1.js', '$1'],
  },
  modulePathIgnorePatterns: ['<rootDir>/dist/', '<rootDir>/.cache/'],
  sandboxInjectedGlobals: BUILT_INS.split(' '),
  testEnvironment: '<rootDir>/test/support/environment.cjs',
  setupFiles: ['reflect-metadata'],
  setupFilesAfterEnv: ['<rootDir>/test/support/after-each.ts'],
  globalSetup: '<rootDir>/test/support/global-setup.cjs',
  globalTeardown: '<rootDir>/test/support/global-teardown.cjs',
  coverageProvider: 'v8',
  testTimeout: 60_000,
  // More than there are cores, since half of the time goes on waiting for servers and timers.
  maxWorkers: Math.min(availableParallelism() + 3, 8),
  workerIdleMemoryLimit: '500MB',
};
