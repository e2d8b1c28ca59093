import type { StoreStatus } from '../../model/fleet.js';
import type { Engine } from '../engine.js';

/** The shape that `@nestjs/terminus` takes from a health indicator. */
export type HealthResult<Key extends string> = Record<
  Key,
  { status: 'up' | 'down'; store: StoreStatus['store']; message?: string }
>;

/** Reports whether Redis is in use. It makes no call, so it answers at once in an outage too. */
export class RateLimitHealthIndicator {
  /** @internal */
  constructor(private readonly engine: Engine) {}

  /** For `HealthCheckService.check([() => indicator.check('rateLimit')])`. */
  check<Key extends string = 'rateLimit'>(key = 'rateLimit' as Key): HealthResult<Key> {
    const { state, store, cause, fix } = this.engine.fleet.status;
    return {
      [key]: { status: state, store, ...(cause && { message: `${cause}. ${fix}` }) },
    } as HealthResult<Key>;
  }
}
