const base = require('../../jest.config.cjs');

module.exports = {
  ...base,
  testMatch: ['<rootDir>/test/upgrade/*.spec.ts'],
  testPathIgnorePatterns: [],
};
