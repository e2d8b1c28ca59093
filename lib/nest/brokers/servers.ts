// Wraps private methods of the app's microservice servers, so that a waiting event is never lost.
import {
  NestApplicationContext,
  type ExternalContextCreator,
  type ModulesContainer,
} from '@nestjs/core';
import { finalize, isObservable } from 'rxjs';
import { ignore } from '../../util/maybe-promise.js';
import { classesIn, methodsOf } from '../routes/discovery.js';
import { containerOf } from '../setup/container.js';
import { unsupportedNest } from '../setup/enhancer-hook.js';
import type { EventGate } from './event-gate.js';
import { followChannel, shareMessage, type RabbitQueue, type RmqContext } from './rabbitmq.js';
import { messageIn } from './shutdown-queue.js';

/** Nest links the handlers of one pattern by `next`. */
type Listener = ((...args: unknown[]) => Promise<unknown>) & { next?: Listener };

/** Only RabbitMQ's server has the fields of `RabbitQueue`. */
interface MessageServer extends RabbitQueue {
  addHandler(pattern: unknown, listener: Listener, ...rest: unknown[]): void;
  handleMessage(message: unknown, channel: object): unknown;
  close(): unknown;
}

/** A microservice of Nest 10 or 11.0. Its constructor ends with a call of `selectContextModule`. */
interface OlderMicroservice {
  container: object;
  server?: MessageServer;
  serverInstance?: MessageServer;
  selectContextModule(): void;
}

const gatesByApp = new WeakMap<object, EventGate>();
let isPatched = false;

function wrapServer(server: MessageServer, events: EventGate): void {
  const { addHandler, handleMessage, close } = server;
  const isRabbit = 'noAck' in server;
  // A closing server waits for its handlers, and Nest's shutdown hooks run only after that.
  server.close = (): unknown => events.close().then(() => close.call(server));
  // Only the server knows the queue's name and whether it expects acks.
  if (isRabbit)
    server.handleMessage = (message, channel): unknown => {
      followChannel(channel, server);
      return handleMessage.call(server, message, channel);
    };

  const apply = async (listener: Listener, _this: unknown, args: unknown[]): Promise<unknown> => {
    const message = messageIn(args);
    const answerBroker = isRabbit && listener.next ? shareMessage(message as RmqContext) : ignore;
    const finish = (): void => {
      answerBroker();
      events.shutdownQueue.finished(message);
    };
    const result = await listener(...args);
    if (isObservable(result)) return result.pipe(finalize(finish));
    finish();
    return result;
  };
  // A proxy, unlike a wrapper, lets Nest set `next` on the listener itself.
  server.addHandler = (pattern, listener, ...rest): void =>
    addHandler.call(server, pattern, new Proxy(listener, { apply }), ...rest);
}

/** Nest 10 and 11.0 show a microservice's server to nobody, so we look when it is constructed. */
function patchOlderNest(base: OlderMicroservice): void {
  const { selectContextModule } = base;
  if (!selectContextModule) throw unsupportedNest('its microservices are out of reach');
  isPatched = true;
  base.selectContextModule = function (): void {
    selectContextModule.call(this);
    const server = this.serverInstance ?? this.server;
    const events = gatesByApp.get(this.container);
    if (server && events) wrapServer(server, events);
  };
}

/** Wraps each microservice's server before it gets its handlers. */
export function connectMessageServers(
  nest: ExternalContextCreator,
  modules: ModulesContainer,
  events: EventGate,
): void {
  const controllers = classesIn(modules).filter(({ isController }) => isController);
  const kinds = controllers.flatMap(methodsOf).flatMap((method) => method.kinds);
  if (!kinds.includes('event') && !kinds.includes('rpc')) return;
  if (typeof modules.getRpcTargetRegistry === 'function') {
    modules.getRpcTargetRegistry<MessageServer>().subscribe((server) => wrapServer(server, events));
    return;
  }
  gatesByApp.set(containerOf(nest), events);
  if (!isPatched) patchOlderNest(NestApplicationContext.prototype as unknown as OlderMicroservice);
}
