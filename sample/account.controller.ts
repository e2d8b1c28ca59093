import { Body, Controller, Get, HttpCode, Post, UnauthorizedException } from '@nestjs/common';
import { RateLimit, RateLimitDecision, SkipRateLimit, type Decision } from 'nestjs-sluice';
import { ACCOUNTS, normalEmail } from './accounts.js';

@Controller()
export class AccountController {
  /** Only wrong passwords count. After three, the account is blocked for a while. */
  @SkipRateLimit('api')
  @RateLimit('login')
  @Post('login')
  @HttpCode(200)
  login(@Body('email') email: unknown, @Body('password') password: unknown): { apiKey: string } {
    const account = ACCOUNTS.find((candidate) => candidate.email === normalEmail(email));
    if (!account || account.password !== password) throw new UnauthorizedException();
    return { apiKey: account.apiKey };
  }

  /** What is left of the caller's plan, the monthly quota included. */
  @Get('usage')
  usage(@RateLimitDecision('api') { limits }: Decision): object[] {
    return limits.map(({ quota, remaining, resetAt }) => ({
      quota,
      remaining,
      resetAt: new Date(resetAt),
    }));
  }
}
