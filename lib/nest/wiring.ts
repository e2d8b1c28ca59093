import type { Server, Socket } from 'node:net';
import {
  Inject,
  Injectable,
  UseGuards,
  UseInterceptors,
  type BeforeApplicationShutdown,
  type OnApplicationShutdown,
  type OnModuleDestroy,
  type OnModuleInit,
} from '@nestjs/common';
import {
  ApplicationConfig,
  ExternalContextCreator,
  HttpAdapterHost,
  ModulesContainer,
} from '@nestjs/core';
import { mistake } from '../util/errors.js';
import type { Engine } from '../limiter/engine.js';
import { EdgeGate } from './edge/edge-gate.js';
import { guardGateway, guardUpgrades } from './edge/handshake-edge.js';
import { guardFastify, guardMiddleware, passEdge, type FastifyApp } from './edge/http-edge.js';
import { behindQueue } from './edge/overload-edge.js';
import { Enhancers, type Providers } from './enhancers.js';
import { Drain } from './brokers/drain.module.js';
import type { EventGate } from './brokers/event-gate.js';
import { followServer } from './brokers/servers.js';
import {
  checkInternals,
  classesIn,
  endpointsIn,
  enhancerAs,
  GRAPHQL_OPTIONS,
  hookHandlers,
  onMessageServer,
  onSocketAdapter,
  providedAs,
  provideFilter,
  setDistance,
} from './internals.js';
import { ModuleCheck } from './module-check.js';
import { RateLimitGuard } from './rate-limit.guard.js';
import { RateLimitInterceptor } from './rate-limit.interceptor.js';
import { hostOf, methodsOf } from './routes/handlers.js';
import { patternOf } from './routes/paths.js';
import { declarePriorities, requireHttpPriorities } from './routes/priorities.js';
import { requireFieldEnhancers } from './routes/requirements.js';
import type { RouteTable } from './routes/route-table.js';
import { BEYOND_EDGE, ENGINE, EVENT_GATE, ROUTES } from './tokens.js';
import { keepExchange, keepRequestInContexts, type GraphqlOptions } from './transports/graphql.js';
import { followAdapter } from './transports/ws.js';

function hasMessageHandlers(modules: ModulesContainer): boolean {
  return classesIn(modules, false)
    .filter(({ isController }) => isController)
    .flatMap((controller) => hostOf(controller).methods)
    .some(({ kinds }) => kinds.includes('event') || kinds.includes('rpc'));
}

/**
 * Connects the limiter to an app, each part at the moment in Nest's start-up that allows it. Its
 * decorators have Nest register the two enhancers as such, so that a test can override them.
 */
@Injectable()
@UseGuards(RateLimitGuard)
@UseInterceptors(RateLimitInterceptor)
export class Wiring
  implements OnModuleInit, OnModuleDestroy, BeforeApplicationShutdown, OnApplicationShutdown
{
  private readonly edge: EdgeGate;
  private providers: Providers | undefined;

  /** This runs before any handler is bound. */
  constructor(
    @Inject(ENGINE) private readonly engine: Engine,
    @Inject(ROUTES) private readonly routes: RouteTable,
    @Inject(ExternalContextCreator) private readonly nest: ExternalContextCreator,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
    @Inject(ApplicationConfig) private readonly config: ApplicationConfig,
    @Inject(EVENT_GATE) private readonly events: EventGate,
  ) {
    const edge = (this.edge = new EdgeGate(engine));
    setDistance(modules, ENGINE, Number.MAX_VALUE);
    setDistance(modules, Drain, -1);
    provideFilter(modules, new ModuleCheck(engine));
    hookHandlers(nest, (instance, callback) => {
      const found = routes.find(instance, callback);
      return found.length > 0 ? new Enhancers(found, this.enhancers, events) : undefined;
    });
    if (hasMessageHandlers(modules))
      onMessageServer(nest, modules, (server) => followServer(server, events));
    onSocketAdapter(config, (adapter) =>
      followAdapter(adapter, (server) => engine.edge.length > 0 && guardGateway(server, edge)),
    );
  }

  private get enhancers(): Providers {
    return (this.providers ??= {
      guard: enhancerAs(this.modules, RateLimitGuard, ENGINE),
      interceptor: enhancerAs(this.modules, RateLimitInterceptor, ENGINE),
    });
  }

  /** This runs before GraphQL builds its resolvers. */
  async onModuleInit(): Promise<void> {
    this.routes.scan();
    if (this.engine.shedder) requireHttpPriorities(this.modules);
    this.keepAddresses();
    this.findEndpoints();
    this.connectGraphql();
    this.connectEdge();
    this.warnOfIdleTiers();
    await checkInternals(this.nest, this.modules);
    await this.engine.start();
  }

  /** Nest 10 destroys modules in the order in which it has started them. */
  async onModuleDestroy(): Promise<void> {
    await this.events.close();
  }

  beforeApplicationShutdown(): void {
    this.engine.waitQueues.close();
  }

  /** The servers have closed by now, so the last requests have been decided and settled. */
  async onApplicationShutdown(): Promise<void> {
    await this.engine.close();
  }

  /** Node keeps an address once it is read, and has none to give after the client has hung up. */
  private keepAddresses(): void {
    const server: Partial<Server> | undefined = this.adapterHost.httpAdapter?.getHttpServer();
    for (const event of ['connection', 'secureConnection'])
      server?.on?.(event, (socket: Socket) => void socket.remoteAddress);
  }

  /** Only for the apps that have to know a request's route before their router does. */
  private findEndpoints(): void {
    const { shedder, edge } = this.engine;
    const platform = this.adapterHost.httpAdapter?.getType();
    const beyondEdge = edge.length > 0 ? providedAs(this.modules, BEYOND_EDGE) : [];
    if (!platform || (!shedder && beyondEdge.length === 0)) return;
    const endpoints = endpointsIn(this.modules, this.config, platform, methodsOf);
    if (shedder) declarePriorities(shedder, endpoints);
    for (const endpoint of endpoints)
      if (beyondEdge.includes(endpoint.type)) this.edge.beyondEdge.push(patternOf(endpoint));
  }

  private connectGraphql(): void {
    const options = providedAs<GraphqlOptions>(this.modules, GRAPHQL_OPTIONS);
    if (options.length === 0) return;
    for (const route of this.routes.all) requireFieldEnhancers(route, options);
    options.forEach(keepRequestInContexts);
    const { httpAdapter } = this.adapterHost;
    if (httpAdapter?.getType() !== 'fastify') return;
    httpAdapter
      .getInstance<FastifyApp>()
      .addHook('preParsing', (request, reply, _payload, done) =>
        done(keepExchange(request, reply)),
      );
  }

  private connectEdge(): void {
    const { httpAdapter } = this.adapterHost;
    const { engine, edge: gate } = this;
    const hasEdge = engine.edge.length > 0;
    if (!(hasEdge || engine.shedder) || !httpAdapter) return;
    const pass = behindQueue(engine, (request, response, next) =>
      hasEdge ? passEdge(gate, request, response, next) : next(),
    );
    const platform = httpAdapter.getType();
    if (platform === 'express' || platform === 'node')
      guardMiddleware(httpAdapter.getInstance(), pass);
    else if (platform === 'fastify') guardFastify(httpAdapter.getInstance(), pass);
    else
      throw mistake(
        'The HTTP platform',
        platform,
        'edge policies and overload work on Express, Fastify and NodeAdapter. Move the policies to global.',
      );
    if (hasEdge) guardUpgrades(httpAdapter.getHttpServer(), gate);
  }

  private warnOfIdleTiers(): void {
    const { tier, verify } = this.engine.config.identify;
    const tiered = [
      ...this.engine.edge,
      ...this.routes.all.flatMap(({ bindings }) => bindings),
    ].find(({ entry }) => entry.current.hasTiers);
    if (this.engine.config.overload?.tiers.size && !tier && !verify)
      this.engine.log.warn(
        'overload.tiers has no effect until identify.tier or identify.apiKey.verify is set.',
      );
    if (tiered && !tier && !verify)
      this.engine.log.warn(
        `'${tiered.entry.name}' has tiers, but every request gets its base limit until identify.tier is set.`,
      );
  }
}
