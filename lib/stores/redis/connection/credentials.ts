import type { Redis, RedisOptions } from 'ioredis';
import { causeOf } from '../../../util/errors.js';
import type { Client, Credentials, OwnOptions } from './client.js';
import { Deadlines } from './deadlines.js';

export const CREDENTIALS_TIMEOUT_MS = 5000;
const deadlines = new Deadlines(CREDENTIALS_TIMEOUT_MS);

type SecretListener = (password: string) => void;

/** ioredis has no hook between the start of a connection and its AUTH. */
interface Internals {
  readonly connector: { connecting: boolean; connect(...args: unknown[]): Promise<unknown> };
  readonly condition: { auth: string | string[] };
}

async function ask(credentials: NonNullable<OwnOptions['credentials']>): Promise<Credentials> {
  const given = await deadlines
    .race(async () => credentials())
    .catch((error: unknown) => {
      throw new Error(`redis.credentials failed: ${causeOf(error)}`);
    });
  if (typeof given?.password === 'string' && given.password !== '') return given;
  throw new Error('redis.credentials gave no { password }');
}

function askOnNode(node: Redis, onSecret: SecretListener): Redis {
  const { credentials } = node.options as OwnOptions;
  if (!credentials) return node;
  const internals = node as unknown as Internals;
  const { connector } = internals;
  const connect = connector.connect.bind(connector);
  connector.connect = async (...args): Promise<unknown> => {
    connector.connecting = true;
    const { username = node.options.username, password } = await ask(credentials);
    if (!connector.connecting) throw new Error('Connection is closed.');
    onSecret(password);
    internals.condition.auth = username ? [username, password] : password;
    return connect(...args);
  };
  // Cluster asks for its slots on a copy of a node.
  const duplicate = node.duplicate.bind(node) as (options?: RedisOptions) => Redis;
  node.duplicate = ((options?: RedisOptions) =>
    askOnNode(duplicate(options), onSecret)) as Redis['duplicate'];
  return node;
}

/** Makes each connection of a client of our own sign in with what `credentials` gives then. */
export function askForCredentials(client: Client, onSecret: SecretListener): void {
  if (client.isCluster) client.on('+node', (node: Redis) => askOnNode(node, onSecret));
  else askOnNode(client as Redis, onSecret);
}
