import type { Server, Socket } from 'node:net';
import { Inject, Injectable, UseGuards, UseInterceptors, type Type } from '@nestjs/common';
import {
  ApplicationConfig,
  ExternalContextCreator,
  HttpAdapterHost,
  ModulesContainer,
} from '@nestjs/core';
import type { Engine } from '../../limiter/engine.js';
import { EventGate } from '../brokers/event-gate.js';
import { connectMessageServers } from '../brokers/servers.js';
import { EdgeGate } from '../edge/edge-gate.js';
import { guardGateway, guardUpgrades } from '../edge/handshakes.js';
import { guardRequests } from '../edge/http-requests.js';
import { RateLimitGuard } from '../rate-limit.guard.js';
import { RateLimitInterceptor } from '../rate-limit.interceptor.js';
import { endpointsOf } from '../routes/endpoints.js';
import { declarePriorities } from '../routes/priorities.js';
import type { RouteList } from '../routes/route-list.js';
import { BEYOND_EDGE, ENGINE, ROUTE_LIST } from '../tokens.js';
import { onGatewayServer } from '../transports/ws.js';
import { enhancerIn, modulesProviding, providedAs, provideFilter } from './container.js';
import { hookEnhancers, verifyHook } from './enhancer-hook.js';
import { connectGraphql } from './graphql-module.js';
import { HandlerEnhancers } from './handler-enhancers.js';
import { ModuleCheck } from './module-check.js';

/**
 * Connects the limiter to an app as Nest starts it, and closes the limiter at shutdown. The two
 * decorators register our guard and interceptor as enhancers, so that a test can override them.
 */
@Injectable()
@UseGuards(RateLimitGuard)
@UseInterceptors(RateLimitInterceptor)
export class Lifecycle {
  private readonly edge = new EdgeGate(this.engine);
  private readonly routes = this.routeList.table;

  /** Nest calls this before it binds any handler. */
  constructor(
    @Inject(ENGINE) private readonly engine: Engine,
    @Inject(ROUTE_LIST) private readonly routeList: RouteList,
    @Inject(ExternalContextCreator) private readonly nest: ExternalContextCreator,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
    @Inject(ApplicationConfig) private readonly config: ApplicationConfig,
    @Inject(EventGate) private readonly events: EventGate,
  ) {
    // Nest starts the most distant module first, and from Nest 11 on destroys the nearest first.
    const [ownModule] = modulesProviding(modules, ENGINE);
    ownModule.distance = Number.MAX_VALUE;
    for (const module of modulesProviding(modules, EventGate)) module.distance = -1;

    provideFilter(modules, new ModuleCheck(engine));
    hookEnhancers(nest, (instance, callback) => {
      const found = this.routes.find(instance, callback);
      if (found.length === 0) return undefined;
      const guard = enhancerIn(ownModule, RateLimitGuard);
      const interceptor = enhancerIn(ownModule, RateLimitInterceptor);
      return new HandlerEnhancers(found, guard, interceptor, events, nest['guardsConsumer']);
    });
    connectMessageServers(nest, modules, events, this.routes);
    onGatewayServer(config, (server) => {
      if (engine.edge.length > 0) guardGateway(server, this.edge);
    });
  }

  /** Nest calls this before GraphQL builds its resolvers. */
  async onModuleInit(): Promise<void> {
    this.routes.scan();
    if (this.engine.config.requireLimit) this.routeList.requireLimits();
    this.connectHttp();
    connectGraphql(this.modules, this.routes.all, this.adapterHost.httpAdapter);
    this.warnOfUnusedTiers();
    await verifyHook(this.nest, this.modules);
    await this.engine.start();
  }

  /** Nest 10 destroys modules in the order of their start, so there this hook is the first. */
  onModuleDestroy(): Promise<void> {
    return this.events.close();
  }

  beforeApplicationShutdown(): void {
    this.engine.waitQueues.close();
  }

  /** The servers have closed by now, so the last requests have been decided and settled. */
  onApplicationShutdown(): Promise<void> {
    return this.engine.close();
  }

  private connectHttp(): void {
    const { httpAdapter } = this.adapterHost;
    if (!httpAdapter) return;
    // A closed socket has no address, unless it was read before: Node caches it.
    const server: Partial<Server> | undefined = httpAdapter.getHttpServer();
    for (const event of ['connection', 'secureConnection'])
      server?.on?.(event, (socket: Socket) => socket.remoteAddress);

    const { shedder, edge } = this.engine;
    if (!shedder && edge.length === 0) return;
    const exempted = providedAs<Type>(this.modules, BEYOND_EDGE);
    if (shedder || exempted.length > 0) {
      const endpoints = endpointsOf(
        this.routes.all,
        this.modules,
        this.config,
        httpAdapter.getType(),
      );
      if (shedder) declarePriorities(shedder, endpoints);
      this.edge.exempt(endpoints, exempted);
    }
    guardRequests(httpAdapter, this.edge);
    if (edge.length > 0) guardUpgrades(httpAdapter.getHttpServer(), this.edge);
  }

  private warnOfUnusedTiers(): void {
    const { config, edge, log } = this.engine;
    if (config.identify.tier || config.identify.apiKey.verify) return;
    if (config.overload?.tiers.size)
      log.warn(
        'overload.tiers has no effect until identify.tier or identify.apiKey.verify is set.',
      );
    const bindings = [...edge, ...this.routes.all.flatMap((route) => route.bindings)];
    const tiered = bindings.find(({ entry }) => entry.current.hasTiers);
    if (tiered)
      log.warn(
        `'${tiered.entry.name}' has tiers, but every request gets its base limit until identify.tier is set.`,
      );
  }
}
