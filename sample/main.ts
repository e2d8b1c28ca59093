import { NestFactory } from '@nestjs/core';
import { HOST, PORT } from './address.js';
import { AppModule } from './app.module.js';
import { tour } from './tour.js';

async function main(): Promise<void> {
  const app = await NestFactory.create(AppModule, { forceCloseConnections: true });
  app.enableShutdownHooks();
  await app.listen(PORT, HOST);
  console.log(tour(await app.getUrl()));
}

main().catch((error: NodeJS.ErrnoException) => {
  const taken = `Port ${PORT} is taken. Choose another: PORT=${PORT + 1} npm start`;
  console.error(error.code === 'EADDRINUSE' ? taken : error);
  process.exit(1);
});
