const base = require('../../jest.config.cjs');

module.exports = {
  ...base,
  testMatch: ['<rootDir>/test/brokers/*.spec.ts'],
  testPathIgnorePatterns: [],
  // Each file may have to run apt-get.
  maxWorkers: 1,
};
