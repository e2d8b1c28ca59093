// What the limiter needs of ioredis, and ioredis has no option for. Only our own clients are patched.
import { Redis, type Command, type RedisOptions } from 'ioredis';
import { causeOf } from '../../../util/errors.js';
import {
  CREDENTIALS_TIMEOUT_MS,
  DISCONNECT_TIMEOUT_MS,
  isCluster,
  type Client,
  type OwnOptions,
} from './client.js';
import { Deadlines } from './deadlines.js';

const credentialsDeadlines = new Deadlines(CREDENTIALS_TIMEOUT_MS);

type PasswordListener = (password: string) => void;

interface RedisInternals {
  readonly condition: { auth: string | string[] };
  readonly connector: {
    connecting: boolean;
    connect(...args: unknown[]): Promise<unknown>;
    connectToSentinel?(address: object, options?: RedisOptions): Redis;
  };
}

/**
 * Keeps our commands out of traces, since a batch serves many requests and holds their callers' keys.
 * OpenTelemetry keeps each method that it has wrapped as `__original`.
 */
function hideFromTracing(node: Redis): void {
  let { connect } = Redis.prototype;
  while ('__original' in connect) connect = connect.__original as Redis['connect'];
  node.connect = connect;
  node.sendCommand = (command: Command, stream): unknown => {
    // This keeps the command off ioredis's own diagnostics channel.
    command.isTraced = true;
    let send = Redis.prototype.sendCommand;
    while ('__original' in send) send = send.__original as Redis['sendCommand'];
    return send.call(node, command, stream);
  };
}

/** Calls the `credentials` option between the start of each connection and its AUTH. */
function useFreshCredentials(node: Redis, onPassword: PasswordListener): void {
  const { credentials } = node.options as OwnOptions;
  if (!credentials) return;
  const internals = node as unknown as RedisInternals;
  const { connector } = internals;
  const connect = connector.connect.bind(connector);
  connector.connect = async (...args): Promise<unknown> => {
    connector.connecting = true;
    const given = await credentialsDeadlines
      .race(async () => credentials())
      .catch((error: unknown) => {
        throw new Error(`redis.credentials failed: ${causeOf(error)}`);
      });
    const { username = node.options.username, password } = given ?? {};
    if (typeof password !== 'string' || password === '')
      throw new Error('redis.credentials gave no { password }');
    if (!connector.connecting) throw new Error('Connection is closed.');
    onPassword(password);
    internals.condition.auth = username ? [username, password] : password;
    return connect(...args);
  };
}

function patchNode(node: Redis, onPassword: PasswordListener): Redis {
  hideFromTracing(node);
  useFreshCredentials(node, onPassword);

  // A Cluster client asks for its slots on a duplicate of a node.
  node.duplicate = ((options) =>
    patchNode(Redis.prototype.duplicate.call(node, options), onPassword)) as Redis['duplicate'];

  // By default, a frozen Sentinel keeps a closing process alive for 2 s.
  const { connector } = node as unknown as RedisInternals;
  const connect = connector.connectToSentinel?.bind(connector);
  if (!connect) return node;
  const overrides = { disconnectTimeout: DISCONNECT_TIMEOUT_MS, lazyConnect: true };
  connector.connectToSentinel = (address, options): Redis => {
    const sentinel = patchNode(connect(address, { ...options, ...overrides }), onPassword);
    return sentinel.on('message', () => node.emit('failover'));
  };
  return node;
}

/** @param onPassword Hears each password that `credentials` returns, to keep it out of the log. */
export function patchClient(client: Client, onPassword: PasswordListener): void {
  if (isCluster(client)) client.on('+node', (node: Redis) => patchNode(node, onPassword));
  else patchNode(client, onPassword);
}
