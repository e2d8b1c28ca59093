import { httpExchange, propertyOf, rawOf, type PlatformResponse } from '../http/exchange.js';
import type { Engine } from '../limiter/engine.js';
import { bindNamed, bindToRequests } from '../limiter/options/requirements.js';
import { TrackedDecision } from '../limiter/request/tracked-decision.js';
import type { Decision } from '../model/decision.js';
import type { Binding } from '../policy/binding.js';
import { optional, parseFields } from '../policy/parse/values.js';
import type { PolicyOptions } from '../policy/policy-options.js';
import { parseCost } from '../policy/parse/policy-fields.js';
import { mistake, RateLimitConfigError } from '../util/errors.js';
import { RequestGate, type GateParts } from './request-gate.js';

/** It calls `next` for a request that may go on, and with the error if it could not decide. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- each framework has its own type of error
export type Middleware = (request: object, response: object, next: (error?: any) => void) => void;

/** Options of `Limiter.middleware`. */
export interface MiddlewareOptions extends Pick<PolicyOptions, 'cost'> {
  /** Names the counter that a `perRoute` policy keeps for this middleware. */
  route?: string;
}

function onRoute(binding: Binding, route: unknown): Binding {
  const { entry } = binding;
  if (!entry.current.perRoute) return binding;
  if (typeof route === 'string' && route.trim() !== '')
    return { ...binding, prefix: entry.prefixFor(route.trim()) };
  const fix = `'${entry.name}' has a counter for each route. Name this one, as in { route: 'search' }.`;
  throw mistake("The middleware's route", route, fix);
}

/** Creates a limiter's middleware. All the middleware on one request share a `RequestGate`. */
export class Middlewares {
  /** The Express or Fastify app of the first request. Its setting says which proxies to trust. */
  app: object | undefined;
  private readonly gate = Symbol('nestjs-sluice:gate');

  constructor(private readonly parts: GateParts & Pick<Engine, 'registry' | 'global'>) {}

  create(policies: string | readonly string[], options: MiddlewareOptions): Middleware {
    const bindings = this.bind(policies, options);
    return (request, response, next) => {
      if (!this.parts.config.enabled) return next();
      const gate = this.gateOf(request) ?? this.begin(request, response as PlatformResponse);
      gate.pass(bindings, next);
    };
  }

  decisionOf(request: object, policy: string | undefined): Decision {
    if (policy !== undefined) this.parts.registry.get(policy);
    if (!this.parts.config.enabled) return new TrackedDecision([]);
    const gate = this.gateOf(request);
    if (gate) return gate.decision(policy);
    throw new RateLimitConfigError(
      'This request has no decision. Put limiter.middleware() ahead of its handler.',
    );
  }

  private bind(policies: string | readonly string[], options: MiddlewareOptions): Binding[] {
    const { parts } = this;
    const { cost, route } = parseFields(options, 'the options of middleware', ['cost', 'route']);
    const ownCost = optional(cost, (given) => parseCost(given, "The middleware's cost"));
    const own = bindNamed(parts, policies, ownCost);
    for (const { entry } of own) bindToRequests(entry, parts.config.identify);
    const hasWork =
      (parts.edge.length + parts.global.length > 0 || parts.shedder) && cost === undefined;
    if (own.length === 0 && !hasWork)
      throw new RateLimitConfigError(
        "This middleware would never take effect. Name a policy, as in middleware('api').",
      );
    const inherited = parts.global.filter(({ entry }) => own.every((one) => one.entry !== entry));
    return [...inherited, ...own].map((binding) => onRoute(binding, route));
  }

  private gateOf(request: object): RequestGate | undefined {
    return propertyOf(rawOf<Record<symbol, RequestGate | undefined>>(request), this.gate);
  }

  private begin(
    request: { app?: object; server?: object },
    response: PlatformResponse,
  ): RequestGate {
    this.app ??= request.app ?? request.server;
    const exchange = httpExchange(request, response);
    const gate = new RequestGate(this.parts, exchange, response);
    Reflect.set(exchange.raw as object, this.gate, gate);
    return gate;
  }
}
