// The gateway of a release, in a process of its own. It sends its URL to the parent.
require('reflect-metadata');
const { Module } = require('@nestjs/common');
const { NestFactory } = require('@nestjs/core');

const [build, options] = process.argv.slice(2);
const { RateLimitModule } = require(build);
const { RateLimitGatewayModule } = require(`${build}/gateway`);

class AppModule {}
Module({
  imports: [
    RateLimitModule.forRoot(JSON.parse(options)),
    RateLimitGatewayModule.forRoot({ guard: { canActivate: () => true } }),
  ],
})(AppModule);

NestFactory.create(AppModule, { logger: ['error'] }).then(async (app) => {
  await app.listen(0, '127.0.0.1');
  process.send(await app.getUrl());
});
process.on('disconnect', () => process.exit());
