const { join } = require('node:path');
const base = require('../../jest.config.cjs');

/** Jest's settings for the tests that touch Nest, with the packages of `folder` in place of the root's. */
module.exports = (folder) => {
  const names = Object.keys(require(join(folder, 'package.json')).dependencies).join('|');
  return {
    ...base,
    testMatch: [
      '<rootDir>/test/{http,transports,integrations,gateway}/**/*.spec.ts',
      '<rootDir>/test/overload/{routes,overlapping-paths}.spec.ts',
      '<rootDir>/test/platforms/lambda.spec.ts',
    ],
    testPathIgnorePatterns: [],
    // The readable-stream of an older Mercurius declares these names itself.
    sandboxInjectedGlobals: [],
    moduleNameMapper: {
      [`^(${names})(/.*)?$`]: join(folder, 'node_modules/$1$2'),
      ...base.moduleNameMapper,
    },
  };
};
