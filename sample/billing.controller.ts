import {
  BadRequestException,
  Body,
  Controller,
  Get,
  Headers,
  HttpCode,
  Post,
  Query,
  UnauthorizedException,
  UseGuards,
} from '@nestjs/common';
import { RateLimitConfigError, RateLimiter, SkipRateLimit } from 'nestjs-sluice';
import { accountByKey } from './accounts.js';
import { AdminTokenGuard } from './admin-token.guard.js';
import { SUBSCRIPTIONS } from './subscriptions.js';

interface Payment {
  id: string;
  org: string;
  calls: string;
}

function blameClient(error: unknown): never {
  throw error instanceof RateLimitConfigError ? new BadRequestException(error.message) : error;
}

/** A customer who has run out can still look, and pay. */
@SkipRateLimit('api')
@Controller()
export class BillingController {
  constructor(private readonly limiter: RateLimiter) {}

  @Get('usage')
  async usage(@Headers('x-api-key') apiKey = ''): Promise<object[]> {
    if (!accountByKey(apiKey)) throw new UnauthorizedException();
    const usage = await this.limiter.usage({ apiKey });
    return usage.map((limit) => ({ ...limit, resetAt: new Date(limit.resetAt) }));
  }

  @Get('usage/days')
  async days(
    @Headers('x-api-key') apiKey = '',
    @Query('from') from?: string,
    @Query('to') to?: string,
  ): Promise<object[]> {
    if (!accountByKey(apiKey)) throw new UnauthorizedException();
    const days = await this.limiter.pastUsage('api', { apiKey }, { from, to }).catch(blameClient);
    return days.map((day) => ({ ...day, start: new Date(day.start), end: new Date(day.end) }));
  }

  /** A payment provider's webhook, which may come twice. A real one is checked by its signature. */
  @UseGuards(AdminTokenGuard)
  @Post('top-ups')
  @HttpCode(200)
  async topUp(@Body() payment: Payment | undefined): Promise<{ granted: boolean }> {
    if (!payment || !SUBSCRIPTIONS.has(payment.org))
      throw new BadRequestException('There is no such organisation.');
    const { id, org, calls } = payment;
    return { granted: await this.limiter.grant('api', { org }, calls, { id }).catch(blameClient) };
  }
}
