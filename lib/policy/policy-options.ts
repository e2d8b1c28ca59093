import type { AppRequest } from '../model/declared-types.js';
import type { OutageMode } from '../model/limit.js';

/** A length of time with its unit, such as `'250ms'`, `'15m'`, `'1h30m'` or `'1 day'`. */
export type Duration = string;

/** A whole number. Text is read too, so that a value can come from an environment variable. */
export type Count = number | string;

/** A function of the platform's request and of Nest's `ExecutionContext`. */
export type RequestFunction<Result> = (
  request: AppRequest,
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- the type is Nest's, which is not imported here
  context: any,
) => Result | PromiseLike<Result>;

/** A built-in algorithm, or the name of one that the app has registered. */
export type AlgorithmName =
  'sliding-log' | 'sliding-window' | 'token-bucket' | 'fixed-window' | (string & {});

/** A quota for each window. */
export interface RateOptions {
  quota: Count;
  /** A duration, `'calendar-day'`, `'calendar-month'` or `'calendar-year'`. */
  window: Duration;
  /** Each period starts at this day and time. ISO text without an offset is read in `timeZone`. */
  anchor?: Date | string | null;
  /** The IANA name of the zone whose days and months count. Default: UTC. */
  timeZone?: string | null;
  /** It counts and never refuses, so `used` can pass the quota. */
  soft?: boolean | null;
  algorithm?: AlgorithmName;
  /** The size of a token bucket. Default: the quota. Setting it chooses `'token-bucket'`. */
  burst?: Count;
  /** The entries that a sliding log keeps. It is exact for quotas up to this. Default 32. */
  slots?: Count;
  /** The limit's name in the IETF headers. */
  name?: string;
}

/** A cap on the requests in flight at one time. */
export interface ConcurrencyOptions {
  concurrent: Count;
  name?: string;
}

/** One limit, such as `'100/m'` or `{ concurrent: 3 }`, or a list in which all must hold. */
export type LimitOptions =
  | string
  | RateOptions
  | ConcurrencyOptions
  | readonly (string | RateOptions | ConcurrencyOptions)[];

/** A field that the client sends, such as the name in a login. */
export interface FieldKey {
  /** A dotted path in the body, the query, GraphQL's arguments or a message. */
  readonly field: string;
}

/** A key of the app's own: a field, or a function that gives an id. */
export type OwnKey = FieldKey | RequestFunction<unknown>;

/** What to count by. */
export type CallerKey = 'user' | 'org' | 'apiKey' | 'ip' | 'country' | 'server' | 'global' | OwnKey;

/** How a request ended. */
export interface RequestOutcome {
  /** Only HTTP has one. */
  readonly status: number | undefined;
  /** What a guard, an interceptor, a pipe, the handler or its stream threw. */
  readonly error: unknown;
  /** What the handler returned, or the last value of its observable. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- the result's type is the app's to state
  readonly result: any;
}

/** `'shadow'` counts and reports but refuses nothing. `'off'` does nothing at all. */
export type PolicyMode = 'enforce' | 'shadow' | 'off';

/** The caller as `plan` and `identify.tier` see it. */
export interface KnownCaller {
  user: string | undefined;
  org: string | undefined;
  /** The `id` that `verify` gave, or else the key. Only a verified key appears here. */
  apiKey: string | undefined;
  /** What the policy's `by` function or field gave. */
  key: string | undefined;
  ip: string | undefined;
  country: string | undefined;
  /** The tier that `verify` gave. */
  tier: string | undefined;
}

/** One customer's limit, with a block and a mode of its own. */
export interface PlanOptions {
  limit: LimitOptions;
  /** Default: the policy's. */
  block?: Duration | readonly Duration[] | null;
  /** Default: the policy's. A policy that is off asks for no plan. */
  mode?: PolicyMode | null;
}

/** With `false`, `null` or `undefined`, the caller gets its tier's limit, or the policy's. */
export type PlanAnswer = LimitOptions | PlanOptions | false | null | undefined;

/** Who is counted, against which limits, and how. */
export interface PolicyOptions {
  /** With a list, the first that the caller has. With none of them, the address. Default `'ip'`. */
  by?: CallerKey | readonly CallerKey[];
  limit: LimitOptions;
  /** For the limits that name none. Default `'sliding-log'`. */
  algorithm?: AlgorithmName;
  /** Tier name to its limit, or to `'unlimited'`. Any other tier gets `limit`. */
  tiers?: Readonly<Record<string, LimitOptions>>;
  /** Looks a caller's limit up in the app's own data. It is cached, and comes before `tiers`. */
  plan?: (caller: KnownCaller) => PlanAnswer | PromiseLike<PlanAnswer>;
  /** ISO 3166 code to extra limits, or to `'deny'`. */
  countries?: Readonly<Record<string, LimitOptions>>;
  /** What a request is charged. Default 1. */
  cost?: Count | RequestFunction<Count>;
  /** Leaves out the requests for which it is true. */
  skip?: RequestFunction<unknown>;
  /** Addresses and CIDR ranges that the policy leaves out. */
  exempt?: string | readonly string[];
  /** Every request is charged, and those that do not count are refunded. Default `'all'`. */
  count?: 'all' | 'failures' | 'successes';
  /** With `count`, says which requests failed, in place of the usual rule. */
  failed?: (outcome: RequestOutcome, request: AppRequest) => unknown;
  /** With `count: 'failures'`, a success clears the caller's failures. */
  resetOnSuccess?: boolean;
  /**
   * A caller who is refused stays refused for this long. With a list of up to 10, each block in a row
   * takes the next length, and the last repeats. A day after a block's end, it starts over.
   */
  block?: Duration | readonly Duration[];
  /** Default `'enforce'`. */
  mode?: PolicyMode;
  /** Default: the module's `outage`, else `'split'` when `by` is `'global'`, else `'local'`. */
  outage?: OutageMode;
  /** Takes quota from Redis in blocks of up to `size`, and spends each within `ttl`. */
  lease?: boolean | { size?: Count; ttl?: Duration };
  /**
   * Decides in the process, and tells Redis within `every` (default `'1s'`). A caller gets its whole
   * quota, and at most the share `overshoot` of it more (default 0.05).
   */
  sync?: boolean | { every?: Duration; overshoot?: number | string };
  /** The share of a quota at which `nearLimit$` fires, or a list of them. Default 0.8. */
  nearLimit?: number | string | readonly (number | string)[] | false;
  /** Keeps usage by day and by billing period for this long, for `pastUsage`. `true` is 400 days. */
  keepUsage?: boolean | Duration;
  /** A separate counter for each handler. */
  perRoute?: boolean;
  /** What becomes of a microservice's event that it refuses. Default `'wait'`. */
  events?: 'wait' | 'drop';
}

/** The fields of a policy that can change while the app runs. */
export const LIVE_FIELDS = [
  'limit',
  'algorithm',
  'tiers',
  'countries',
  'cost',
  'exempt',
  'block',
  'mode',
  'outage',
  'lease',
  'sync',
  'nearLimit',
] as const;

/**
 * A live change. `tiers` and `countries` change entry by entry. `null` takes a field or an entry
 * away, so that its default holds.
 */
export type PolicyChanges = {
  [Field in Exclude<(typeof LIVE_FIELDS)[number], 'tiers' | 'countries' | 'cost'>]?:
    PolicyOptions[Field] | null;
} & {
  cost?: Count | null;
  tiers?: Readonly<Record<string, LimitOptions | null>> | null;
  countries?: Readonly<Record<string, LimitOptions | null>> | null;
};
