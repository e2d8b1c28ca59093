import type { IdentifyOptions } from '../../callers/caller.js';
import type { HeaderStyle } from '../../http/quota-headers.js';
import type { Algorithm } from '../../model/algorithm.js';
import type { Decision } from '../../model/decision.js';
import type { PolicyName } from '../../model/declared-types.js';
import type { OutageMode } from '../../model/limit.js';
import type { OverloadOptions } from '../../overload/overload-options.js';
import type { Count, Duration, PolicyOptions } from '../../policy/policy-options.js';
import type { RedisOption } from '../../stores/redis/connection/client.js';

/** The kinds of Nest handler that a policy can limit. */
export type TransportName = 'http' | 'graphql' | 'ws' | 'rpc';

/** Gives the error to throw for a refusal, or just its body. Nothing means the usual one. */
export type MakeRefusal = (
  decision: Decision,
  transport: TransportName,
) => Error | object | string | undefined;

/** The options of `RateLimitModule` and of `createLimiter`. */
export interface RateLimitOptions {
  /**
   * A URL (of a Cluster too), ioredis options (Sentinel too), or an ioredis client, which is copied and never used,
   * changed or closed. Without it, each process counts alone.
   */
  redis?: RedisOption;
  /** Of every Redis key and channel. Apps that share a Redis each need their own. Default `'rl'`. */
  prefix?: string;
  /** The proxies whose word on a client's address is believed, or how many hops. Default: the platform's setting. */
  trustProxy?: boolean | number | string | readonly string[];
  /** IPv6 addresses that share this many leading bits are one caller. Default 64. */
  ipv6Prefix?: Count;
  identify?: IdentifyOptions;
  /** Policies by name. Handlers that name one share a caller's counter, unless it has `perRoute`. */
  policies?: Readonly<Record<PolicyName, PolicyOptions>>;
  /** Policies for every handler, except GraphQL field resolvers and a microservice's events. */
  global?: PolicyName | readonly PolicyName[];
  /** Policies for every HTTP request and WebSocket handshake, before body parsing and routing. */
  edge?: PolicyName | readonly PolicyName[];
  /**
   * Stops start-up if a handler has neither a policy nor `@SkipRateLimit()`. Edge policies do not count.
   * `except` names the classes, or `'Class.method'`, that the app cannot decorate. Needs Nest.
   */
  requireLimit?: boolean | string | { except?: string | readonly string[] };
  /** Keeps the app at full speed when it gets more HTTP requests than it can serve. Default false. */
  overload?: boolean | string | OverloadOptions;
  /** Default `['x-ratelimit']`. `Retry-After` is sent whatever this says. */
  headers?: false | HeaderStyle | readonly HeaderStyle[];
  /** `'problem-details'` answers HTTP with the IETF draft's body. */
  refusal?: 'problem-details' | MakeRefusal;
  /** The longest wait for Redis, and for each function of the app's. Default `'250ms'`. */
  timeout?: Duration;
  /** For the policies that name none. */
  outage?: OutageMode;
  /** The app's own algorithms: classes for Nest to build, or instances. */
  algorithms?: readonly ((new (...injected: never[]) => Algorithm) | Algorithm)[];
  /** The most counters kept in a process. Long-unused ones go first. Default 250,000. */
  maxKeys?: Count;
  /** On Cluster, the number of hash tags that callers are spread over. Default 12. */
  hashTags?: Count;
  /** Whether to keep metrics and top callers. Default true. */
  telemetry?: boolean | string;
  /** With false, nothing is limited and Redis is not used. Default true. */
  enabled?: boolean | string;
  /** For tests: the time in milliseconds since the epoch, used by both stores. */
  clock?: () => number;
}
