import { QuotaHeaders } from '../http/quota-headers.js';
import { refusalBody } from '../http/refusal-body.js';
import { actualCosts, tracked, type Costs } from '../limiter/api/arguments.js';
import type { Engine } from '../limiter/engine.js';
import { RateLimiter } from '../limiter/api/rate-limiter.js';
import { TrackedDecision } from '../limiter/request/tracked-decision.js';
import { mistake } from '../util/errors.js';
import { parseCaller, type Fields } from '../nest/guarded/requests.js';
import { listOf, parseFields } from '../policy/parse/values.js';
import { Reservations } from './reservations.js';

export interface Answer {
  readonly status: number;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: object;
}

/** `RateLimiter`, for programs that speak JSON. */
export class GatewayApi {
  private readonly limiter: RateLimiter;
  private readonly reservations: Reservations;

  constructor(private readonly engine: Engine) {
    this.limiter = new RateLimiter(engine);
    this.reservations = new Reservations(engine);
  }

  /** Has the key at hand before an outage can come. */
  async onApplicationBootstrap(): Promise<void> {
    await this.reservations.signer.key();
  }

  async consume(body: Fields): Promise<Answer> {
    const { policy, caller, cost } = parseFields(body, 'the body', ['policy', 'caller', 'cost']);
    const policies = listOf(policy as string, /,/).map((name) => this.requireNoSlots(name));
    const decision = tracked(
      await this.limiter.consume(policies, parseCaller(caller), { cost: cost as Costs }),
    );
    const headers = QuotaHeaders.listFor(decision, this.engine.config.headers, this.engine.warn);
    if (decision.allowed) {
      const reservation = await this.reservations.issue(decision);
      return { status: 200, headers, body: { ...decision, reservation } };
    }
    const refusal = refusalBody(decision, decision.policy);
    return { status: refusal.statusCode, headers, body: { ...decision, ...refusal } };
  }

  async settle(body: Fields): Promise<Answer> {
    const { reservation: text, cost } = parseFields(body, 'the body', ['reservation', 'cost']);
    const reservation = await this.reservations.open(text);
    const decision = new TrackedDecision(reservation.checks, undefined, {
      metered: reservation.metered,
    });
    // A cost that is not valid must not use the reservation up.
    actualCosts(this.engine.registry, decision, cost);
    await this.reservations.spend(reservation);
    await this.limiter.settle(decision, cost as Costs);
    return { status: 200, body: decision };
  }

  async usage(body: Fields): Promise<Answer> {
    const { caller } = parseFields(body, 'the body', ['caller']);
    return { status: 200, body: { usage: await this.limiter.usage(parseCaller(caller)) } };
  }

  private requireNoSlots(name: string): string {
    if (!this.engine.registry.get(name).current.holdsSlots) return name;
    const fix = 'it limits concurrency, and the gateway cannot see when your work ends.';
    throw mistake('The policy', name, fix);
  }
}
