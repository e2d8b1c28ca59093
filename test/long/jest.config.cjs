const base = require('../../jest.config.cjs');

module.exports = {
  ...base,
  testMatch: ['<rootDir>/test/long/*.spec.ts'],
  testPathIgnorePatterns: [],
  testTimeout: 120_000,
  // These keep a core busy, and some race a deadline of the product.
  maxWorkers: '100%',
};
