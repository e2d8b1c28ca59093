import { finalize, isObservable } from 'rxjs';
import { ignore } from '../../util/maybe-promise.js';
import type { Listener, MessageServer } from '../internals.js';
import type { EventGate } from './event-gate.js';
import { messageIn } from './last-events.js';
import { followChannel, shareMessage } from './rabbitmq.js';

/** Lets the events of one microservice's server wait, and gives them back before it closes. */
export function followServer(server: MessageServer, events: EventGate): void {
  const { addHandler, handleMessage, close } = server;
  const isRabbit = 'noAck' in server;
  // A server waits for its handlers, and Nest's own hooks come only after that.
  server.close = (): unknown => events.close().then(() => close.call(server));
  // A message's context does not tell the queue's settings.
  if (isRabbit)
    server.handleMessage = (message, channel): unknown => {
      followChannel(channel, server);
      return handleMessage.call(server, message, channel);
    };

  const apply = (listener: Listener, _this: unknown, args: unknown[]): Promise<unknown> => {
    const message = messageIn(args);
    const isShared = isRabbit && listener.next;
    const shared = isShared
      ? shareMessage((message as { getMessage(): object }).getMessage())
      : ignore;
    const finish = (): void => {
      shared();
      events.last.finished(message);
    };
    return Promise.resolve(listener(...args)).then((result) =>
      isObservable(result) ? result.pipe(finalize(finish)) : (finish(), result),
    );
  };
  // Nest links the handlers of a pattern by setting `next`, which a proxy passes on.
  server.addHandler = (pattern, listener, ...rest): void =>
    addHandler.call(server, pattern, new Proxy(listener, { apply }), ...rest);
}
