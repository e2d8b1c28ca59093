import { Test } from '@nestjs/testing';
import { RateLimitTestingModule } from 'nestjs-sluice/testing';
import request from 'supertest';
import { AppModule } from './app.module';

it('answers 200 and then 429', async () => {
  const module = await Test.createTestingModule({ imports: [AppModule] }).compile();
  const app = await module.createNestApplication().init();
  try {
    await request(app.getHttpServer()).get('/').expect(200, { degraded: false });
    await request(app.getHttpServer()).get('/').expect(429);
  } finally {
    await app.close();
  }
});

it('turns limits off with the test support', async () => {
  const imports = [AppModule, RateLimitTestingModule.forRoot({ enabled: false })];
  const module = await Test.createTestingModule({ imports }).compile();
  const app = await module.createNestApplication().init();
  try {
    await request(app.getHttpServer()).get('/').expect(200);
    await request(app.getHttpServer()).get('/').expect(200);
  } finally {
    await app.close();
  }
});
