import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { RateLimit, SkipRateLimit } from 'nestjs-sluice';
import { PROVERBS } from './proverbs.js';

@WebSocketGateway()
export class ProverbsGateway {
  /** A refused message is answered with an `exception` event that holds the wait. */
  @SkipRateLimit('api')
  @RateLimit({ by: ['apiKey', 'ip'], limit: '3/m' })
  @SubscribeMessage('proverb')
  pick(): string {
    return PROVERBS[Math.floor(Math.random() * PROVERBS.length)];
  }
}
