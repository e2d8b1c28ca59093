// An app in a process of its own, built from dist. It runs the commands that its parent sends.
require('reflect-metadata');
const { NestFactory } = require('@nestjs/core');
const { Cluster } = require('ioredis');
const { RateLimiter, RateLimitModule } = require('../../dist/cjs');

async function main({ clusterNodes, ...options }) {
  if (clusterNodes) options.redis = new Cluster(clusterNodes, { lazyConnect: true });
  const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options), {
    logger: ['error'],
  });
  const limiter = app.get(RateLimiter);
  process.on('message', async ({ method, policy, count }) => {
    if (method === 'close') {
      // With the channel to the parent gone, only what the app leaves open keeps the process alive.
      process.disconnect();
      return app.close();
    }
    const calls = Array.from({ length: count }, () => limiter[method](policy, 'a'));
    process.send(await Promise.all(calls));
  });
  process.send('ready');
}

main(JSON.parse(process.argv[2]));
