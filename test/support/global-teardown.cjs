module.exports = () => globalThis.sharedRedis.stop();
