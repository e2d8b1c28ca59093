import type { AppRequest } from '../model/declared-types.js';
import type { Identity } from '../model/identity.js';
import type { MaybePromise } from '../util/maybe-promise.js';
import type { Binding, Stage } from '../policy/binding.js';
import type { KnownCaller, OwnKey, RequestFunction } from '../policy/policy-options.js';
import type { Address } from './addresses.js';
import type { Id } from './ids.js';
import type { Policy } from '../policy/policy.js';

/** What is known of a caller. A policy counts by the first of its `by` that is here. */
export interface CallerFacts {
  user?: Id;
  org?: Id;
  /** A key, which is checked with `identify.apiKey.verify`. */
  apiKey?: string | number;
  /** In place of a key: the `id` that `verify` gives for it. */
  account?: Id;
  ip?: string;
  country?: string;
  /** `null` says that the caller has none. */
  tier?: string | null;
  /** In place of the others: the `id` of a caller as an event or `topCallers` shows it. */
  id?: string;
}

/** A string is a key of the app's own, as a `by` function or a field would give it. */
export type Caller = CallerFacts | string;

/** What `verify` knows of a key. Keys with one `id` share a counter. */
export interface ApiKeyAccount {
  id: Id;
  /** The organisation that the key belongs to. */
  org?: Id | null;
  /** The same, as `request.user` names it. */
  orgId?: Id | null;
  tier?: string;
}

/** A tier's name, or nothing for the base limit. */
type TierAnswer = string | number | null | undefined;

/** How to tell who is calling. */
export interface IdentifyOptions {
  /** Default: the `id`, `sub`, `userId` or `_id` of `request.user`. */
  user?: RequestFunction<unknown>;
  /** Default: the `orgId` of `request.user`. Failing that, the `org` that `verify` gives. */
  org?: RequestFunction<unknown>;
  /** Where a trusted proxy puts the client's address. Default `'x-forwarded-for'`. */
  ip?: { header: string };
  apiKey?: {
    /** Default `'x-api-key'`. A `Bearer` before the key is ignored. */
    header?: string;
    /** Looks a key up. Say `false` only if unknown keys are rejected before the limiter runs. */
    verify?: false | ((key: string) => VerifyAnswer | PromiseLike<VerifyAnswer>);
  };
  /** `request` is `undefined` under `RateLimiter`. An asynchronous answer is cached unless it used `request`. */
  tier?: (caller: KnownCaller, request: AppRequest) => TierAnswer | PromiseLike<TierAnswer>;
  /** A trusted CDN's header, a function of the address, or a MaxMind-format file. */
  country?: { header: string } | { mmdb: string } | CountryLookup;
  /** This instance's name for `by: 'server'`. Default: the host name. */
  server?: string;
}

type VerifyAnswer = ApiKeyAccount | boolean | null | undefined;

export type CountryLookup = (
  ip: string,
) => string | null | undefined | PromiseLike<string | null | undefined>;

/** Gives the facts of a caller, from a request or from an argument. Each is read only when needed. */
export interface CallerSource {
  stage: Stage;
  readonly request: unknown;
  readonly address: Address | undefined;
  /** A tier that needs no look-up. */
  readonly tier: string | undefined;
  /** True for a call from code whose result depends on a tier, and that says nothing of one. */
  readonly omitsTier?: boolean;
  /** An account that the app vouches for, in place of a key. */
  readonly account: string | undefined;
  /** Its cost may be settled on another instance, so alerts leave it out until then or until the next call. */
  reserves?: boolean;
  /** Gives `undefined` if the policy skips this call. */
  costUnder(binding: Binding): MaybePromise<number | undefined>;
  /** Gives `undefined` if the policy does not apply to such a caller. */
  identityUnder(binding: Binding): MaybePromise<Identity | undefined>;
  user(): MaybePromise<string | undefined>;
  /** An organisation that needs no look-up of a key. */
  org(): MaybePromise<string | undefined>;
  apiKey(): string | undefined;
  /** A country that needs no look-up. */
  country(): string | undefined;
  ownKey(key: OwnKey, policy: Policy): MaybePromise<string | undefined>;
}

/** A request names its caller in a way that cannot be counted. The message is for the client. */
export class UnclearCaller extends Error {}
