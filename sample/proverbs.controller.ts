import { Controller, Get, Query } from '@nestjs/common';
import {
  RateLimit,
  RateLimitDecision,
  RateLimiter,
  SkipRateLimit,
  type Decision,
} from 'nestjs-sluice';
import { PROVERBS } from './proverbs.js';

@Controller()
export class ProverbsController {
  constructor(private readonly limiter: RateLimiter) {}

  /** No decorator is needed: the `api` policy is global. */
  @Get('proverbs')
  list(): string[] {
    return PROVERBS;
  }

  /** Metered. It reserves 100 words, and then settles for those that it sends. */
  @SkipRateLimit('api')
  @RateLimit('words', { cost: 100 })
  @Get('search')
  async search(
    @RateLimitDecision('words') decision: Decision,
    @Query('q') text: unknown,
  ): Promise<{ found: string[]; words: number }> {
    const wanted = typeof text === 'string' ? text.toLowerCase() : '';
    const found = PROVERBS.filter((proverb) => proverb.toLowerCase().includes(wanted));
    const words = found.flatMap((proverb) => proverb.split(' ')).length;
    await this.limiter.settle(decision, words);
    return { found, words };
  }
}
