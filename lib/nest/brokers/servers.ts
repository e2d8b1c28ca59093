// Wraps private methods of the app's microservice servers, so that a waiting event is never lost.
import {
  NestApplicationContext,
  type ExternalContextCreator,
  type ModulesContainer,
} from '@nestjs/core';
import { classesIn, methodsOf, patternsOf } from '../routes/discovery.js';
import type { RouteTable } from '../routes/route-table.js';
import type { Route } from '../routes/route.js';
import { containerOf } from '../setup/container.js';
import { unsupportedNest } from '../setup/enhancer-hook.js';
import { deliveryOf, type EventGate } from './event-gate.js';
import type { Listener } from './event-run.js';
import { followChannel, type RabbitQueue } from './rabbitmq.js';

type Handler = Listener & { isEventHandler?: boolean };
type Dispatch = (...args: unknown[]) => unknown;

/** Only RabbitMQ's server has the fields of `RabbitQueue`. */
interface MessageServer extends RabbitQueue {
  addHandler(pattern: unknown, handler: Handler, ...rest: unknown[]): void;
  normalizePattern(pattern: unknown): unknown;
  handleMessage(message: unknown, channel: object): unknown;
  handleEvent: Dispatch;
  close(): unknown;
  /** These two are TCP's, from Nest 11.2 on. */
  dispatchMessage?: Dispatch;
  pendingMessageSettlers?: WeakMap<object, () => void>;
}

/** A microservice of Nest 10 or 11.0. Its constructor ends with a call of `selectContextModule`. */
interface OlderMicroservice {
  container: object;
  server?: MessageServer;
  serverInstance?: MessageServer;
  selectContextModule(): void;
}

const wrappersByApp = new WeakMap<object, (server: MessageServer) => void>();
let isPatched = false;

/**
 * Collects the contexts of the messages that expect no reply, which a handler cannot tell.
 * Each has the function that stops it counting toward TCP's `maxConcurrentMessages`.
 */
function watchEvents(server: MessageServer): WeakMap<object, (() => void) | undefined> {
  const { handleEvent, dispatchMessage, pendingMessageSettlers } = server;
  const events = new WeakMap<object, (() => void) | undefined>();
  const add = (context: unknown): void => {
    if (context && typeof context === 'object')
      events.set(context, pendingMessageSettlers?.get(context));
  };
  server.handleEvent = (pattern, packet, context, ...rest): unknown => {
    add(context);
    return handleEvent.call(server, pattern, packet, context, ...rest);
  };
  // This one takes an event to a @MessagePattern() handler without `handleEvent`.
  if (dispatchMessage)
    server.dispatchMessage = (socket, packet, pattern, context): unknown => {
      if ((packet as { id?: unknown }).id === undefined) add(context);
      return dispatchMessage.call(server, socket, packet, pattern, context);
    };
  return events;
}

function wrapServer(server: MessageServer, gate: EventGate, routes: RouteTable): void {
  const { addHandler, handleMessage, close } = server;
  // A closing server waits for its handlers, and Nest's shutdown hooks run only after that.
  server.close = (): unknown => gate.close().then(() => close.call(server));
  // Only the server knows the queue's name and whether it expects acks.
  if ('noAck' in server)
    server.handleMessage = (message, channel): unknown => {
      followChannel(channel, server);
      return handleMessage.call(server, message, channel);
    };

  const events = watchEvents(server);
  const apply = (handler: Handler, _this: unknown, args: unknown[]): Promise<unknown> => {
    const context = args[1] as object;
    const isEvent = handler.isEventHandler || events.has(context) || deliveryOf(context).hasNoReply;
    return isEvent ? gate.call(handler, args, events.get(context)) : handler(...args);
  };
  const keyOf = (pattern: unknown): string => String(server.normalizePattern(pattern));
  const keysOf = ({ needsGuard, type, method }: Route): string[] =>
    needsGuard ? patternsOf(type.prototype[method]).map(keyOf) : [];
  let limited: Set<string> | undefined;
  server.addHandler = (pattern, handler, ...rest): void => {
    limited ??= new Set(routes.all.flatMap(keysOf));
    // A proxy, unlike a wrapper, lets Nest link the handlers of a pattern by their `next`.
    const followed = limited.has(keyOf(pattern)) ? new Proxy(handler, { apply }) : handler;
    addHandler.call(server, pattern, followed, ...rest);
  };
}

/** Nest 10 and 11.0 show a microservice's server to nobody, so we look when it is constructed. */
function patchOlderNest(base: OlderMicroservice): void {
  const { selectContextModule } = base;
  if (!selectContextModule) throw unsupportedNest('its microservices are out of reach');
  isPatched = true;
  base.selectContextModule = function (): void {
    selectContextModule.call(this);
    const server = this.serverInstance ?? this.server;
    if (server) wrappersByApp.get(this.container)?.(server);
  };
}

/** Wraps each microservice's server before it gets its handlers. */
export function connectMessageServers(
  nest: ExternalContextCreator,
  modules: ModulesContainer,
  gate: EventGate,
  routes: RouteTable,
): void {
  const controllers = classesIn(modules).filter(({ isController }) => isController);
  const kinds = controllers.flatMap(methodsOf).flatMap((method) => method.kinds);
  if (!kinds.includes('event') && !kinds.includes('rpc')) return;
  const wrap = (server: MessageServer): void => wrapServer(server, gate, routes);
  if (typeof modules.getRpcTargetRegistry === 'function') {
    modules.getRpcTargetRegistry<MessageServer>().subscribe(wrap);
    return;
  }
  wrappersByApp.set(containerOf(nest), wrap);
  if (!isPatched) patchOlderNest(NestApplicationContext.prototype as unknown as OlderMicroservice);
}
