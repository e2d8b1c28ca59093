import type { Decision, LimitOutcome } from '../core/decision.js';
import type { Claim } from '../limiter/claim.js';
import { Verdict } from '../limiter/verdict.js';
import { QuotaHeaders } from './answers/quota-headers.js';
import type { Ending } from './ending.js';
import type { HeaderStyle } from './module-options.js';
import type { RequestCaller } from './request-caller.js';
import { Level, type Route, type Use } from './routes/route.js';
import type { Exchange } from './transports/transport.js';

const VISIT = Symbol.for('nestjs-sluice:visit');
export const NO_USES: readonly Use[] = [];

/** What the limiter knows of one call, from the edge to the end of its handler. */
export class Visit {
  /** Those that stand. */
  readonly claims: Claim[] = [];
  route: Route | undefined = undefined;
  /** To be decided after the app's guards. */
  pending = NO_USES;
  ending: Ending | undefined = undefined;
  intercepted = false;
  private shown: readonly LimitOutcome[] | undefined = undefined;

  constructor(
    anchor: object,
    readonly exchange: Exchange,
    readonly caller: RequestCaller,
    private readonly styles: readonly HeaderStyle[],
  ) {
    (anchor as { [VISIT]?: Visit })[VISIT] = this;
  }

  static at(anchor: object): Visit | undefined {
    return (anchor as { [VISIT]?: Visit })[VISIT];
  }

  show(decision: Decision): void {
    const { raw, response } = this.exchange;
    if (!raw || !response || (decision.allowed && decision.limits.length === 0)) return;
    QuotaHeaders.of(raw, response, this.styles).show(decision, this.shown);
    this.shown = decision.limits;
  }

  /** For the handler: over every policy, or over the one that it names. */
  decision(policy: string | undefined): Decision {
    const claims = this.claims.filter(({ entry }) => policy === undefined || entry.name === policy);
    const ranks = claims.map((claim) => this.rankOf(claim));
    const metered = claims.filter(
      (_claim, index) =>
        ranks[index] === Math.max(policy === undefined ? Level.global : 0, ...ranks),
    );
    return new Verdict(claims, { metered, onSettled: () => this.show(new Verdict(this.claims)) });
  }

  /**
   * A settlement in tokens must not be charged to a policy that counts requests. So it goes to the
   * nearest policies that state a cost, or if none does, to the nearest of all.
   */
  private rankOf({ entry }: Claim): number {
    const use = this.route?.uses.find((candidate) => candidate.entry === entry);
    if (!use) return Level.edge;
    const cost = use.cost ?? entry.current.cost;
    return (
      use.level +
      (typeof cost === 'function' || (cost !== undefined && cost !== 1) ? Level.method : 0)
    );
  }
}
