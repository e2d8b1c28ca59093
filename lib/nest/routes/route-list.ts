import { Inject } from '@nestjs/common';
import { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { describePolicy, type RouteInfo, type RoutePolicy } from '../../limiter/api/route-info.js';
import { RateLimitConfigError } from '../../util/errors.js';
import { FOR_OPERATORS } from '../edge/operator-access.js';
import { providedAs } from '../setup/container.js';
import { BEYOND_EDGE } from '../tokens.js';
import { addressesOf } from './discovery.js';
import { httpAddressesOf } from './endpoints.js';
import { RouteTable } from './route-table.js';
import type { Route } from './route.js';

/** Edge policies count HTTP requests and handshakes, and not what is then sent over a socket. */
const BEHIND_EDGE = ['http', 'graphql', 'field'];

/** Compares code units, so that the order does not depend on the machine's locale. */
function byPath(one: RouteInfo, other: RouteInfo): number {
  const field = (['path', 'method', 'handler'] as const).find((name) => one[name] !== other[name]);
  if (!field) return 0;
  return one[field] < other[field] ? -1 : 1;
}

/** A field resolver is no way into the app: the query that reaches it has passed a root handler. */
function isForgotten({ method, skipped, policies }: RouteInfo): boolean {
  return !skipped && method !== 'field' && policies.every(({ edge }) => edge);
}

/** Describes the app's routes with the policies that they have now. */
export class RouteList {
  constructor(
    @Inject(RouteTable) readonly table: RouteTable,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(ApplicationConfig) private readonly config: ApplicationConfig,
  ) {}

  /** It leaves out the admin page, whose many routes would fill an app's snapshot. */
  describe(): RouteInfo[] {
    const ofApp = this.table.all.filter(({ type }) => !Reflect.hasMetadata(FOR_OPERATORS, type));
    return ofApp.flatMap((route) => this.entriesOf(route)).sort(byPath);
  }

  /** A policy that is both at the edge and on the route is charged once, and so listed once. */
  policiesOf({ type, kind, bindings, parts }: Route): RoutePolicy[] {
    const isExempt = providedAs(this.modules, BEYOND_EDGE).includes(type);
    const isCovered = BEHIND_EDGE.includes(kind) && !isExempt;
    const edge = parts.edge.filter(
      ({ entry }) => isCovered && bindings.every((own) => own.entry !== entry),
    );
    return [...edge, ...bindings].map((one) => describePolicy(one, edge.includes(one)));
  }

  requireLimits(): void {
    const lines = this.describe()
      .filter(isForgotten)
      .map(({ handler, method, path }) => `  ${handler} (${method} ${path})`);
    if (lines.length === 0) return;
    throw new RateLimitConfigError(
      `requireLimit is set, but these handlers have no limit:\n${lines.join('\n')}\n` +
        'Give each @RateLimit(), or @SkipRateLimit() if it needs none. Edge policies do not count. ' +
        "Global ones do, but they reach no event, and reach a microservice's message only if they need no address or header. " +
        "To leave out a library's class, set requireLimit: { except: ['ItsName'] }.",
    );
  }

  private entriesOf(route: Route): RouteInfo[] {
    const addresses =
      route.kind === 'http'
        ? httpAddressesOf(route, this.modules, this.config)
        : addressesOf(route.type, route.method, route.kind);
    return addresses.map((address) => ({
      transport: route.transportName,
      handler: route.place,
      ...address,
      ...(route.isSkipped && { skipped: true }),
      policies: this.policiesOf(route),
    }));
  }
}
