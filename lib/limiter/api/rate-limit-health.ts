import type { Fleet, StoreStatus } from '../../model/fleet.js';

/** The shape that `@nestjs/terminus` takes from a health indicator. */
export type HealthResult<Key extends string> = Record<
  Key,
  { status: 'up' | 'down'; store: StoreStatus['store']; message?: string }
>;

/** Reports whether Redis is in use. It makes no call, so it answers at once in an outage too. */
export class RateLimitHealthIndicator {
  /** @internal */
  constructor(private readonly parts: { readonly fleet: Fleet }) {}

  /** For `HealthCheckService.check([() => indicator.check('rateLimit')])`. */
  check<Key extends string = 'rateLimit'>(key = 'rateLimit' as Key): HealthResult<Key> {
    const { state, store, cause, fix } = this.parts.fleet.status;
    return {
      [key]: { status: state, store, ...(cause && { message: `${cause}. ${fix}` }) },
    } as HealthResult<Key>;
  }
}
