import { Redis, type Cluster, type Command } from 'ioredis';

/** OpenTelemetry's instrumentation keeps the method that it has wrapped as `__original`. */
function unwrapped<Method extends object>(method: Method & { __original?: Method }): Method {
  return method.__original ? unwrapped(method.__original) : method;
}

function untraceNode(node: Redis): void {
  const { prototype } = Redis;
  node.connect = (...args): Promise<void> => unwrapped(prototype.connect).apply(node, args);
  node.sendCommand = (command: Command, stream): unknown => {
    // This keeps a command off ioredis's own diagnostics channel.
    command.isTraced = true;
    const send = prototype.sendCommand;
    const isWrapped = Object.hasOwn(send, '__original');
    return (isWrapped ? unwrapped(send) : send).call(node, command, stream);
  };
  // Cluster asks for its slots on a copy of a node.
  node.duplicate = ((options) =>
    untraced(prototype.duplicate.call(node, options))) as Redis['duplicate'];
}

/**
 * Hides a client of our own from the app's tracer. A span would either belong to no request, or
 * put the keys of a whole batch of callers in the trace of one.
 */
export function untraced<C extends Redis | Cluster>(client: C): C {
  if (client instanceof Redis) untraceNode(client);
  else client.on('+node', untraceNode);
  return client;
}
