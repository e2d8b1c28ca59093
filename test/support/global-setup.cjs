const { startRedis } = require('./redis.cjs');

// One server for the tests that leave it healthy. Each of them uses a prefix of its own.
module.exports = async () => {
  globalThis.sharedRedis = await startRedis();
  process.env.TEST_REDIS_URL = globalThis.sharedRedis.url;
};
