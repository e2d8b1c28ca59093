import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, Module, type DynamicModule } from '@nestjs/common';
import { RateLimitModule, RateLimitPriority } from 'nestjs-sluice';
import { accountByKey } from '../accounts.js';
import { adminPage } from '../admin-page.js';

const CONNECTIONS = 4;
const QUERY_MS = 20;
/** Requests a second. */
export const CAPACITY = (CONNECTIONS * 1000) / QUERY_MS;

@Controller()
class ShopController {
  /** Stands in for a database's pool: each connection runs one query after another. */
  private readonly connections: Promise<unknown>[] = Array(CONNECTIONS).fill(Promise.resolve());
  private queries = 0;

  @Get('products')
  async products(): Promise<string[]> {
    const next = this.queries++ % CONNECTIONS;
    await (this.connections[next] = this.connections[next].then(() =>
      sleep(QUERY_MS, undefined, { ref: false }),
    ));
    return ['bucket', 'sluice gate'];
  }

  @Get('health')
  @RateLimitPriority('critical')
  async health(): Promise<string> {
    await this.products();
    return 'ok';
  }
}

@Module({ controllers: [ShopController] })
export class ShopModule {
  static with(isProtected: boolean): DynamicModule {
    const limiter = RateLimitModule.forRoot({
      overload: isProtected && { tiers: { pro: 'high' } },
      identify: { apiKey: { verify: accountByKey } },
    });
    return { module: ShopModule, imports: [limiter, adminPage()] };
  }
}
