const base = require('../../jest.config.cjs');

module.exports = {
  ...base,
  testMatch: ['<rootDir>/test/upgrade/*.spec.ts', '<rootDir>/test/live/rolling-deploy.spec.ts'],
  testPathIgnorePatterns: [],
};
