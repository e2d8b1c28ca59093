import { Identity, idsOfNames, type CallerKind } from '../model/identity.js';
import { costIn, type Binding, type Stage } from '../policy/binding.js';
import { countryCode } from '../policy/parse/countries.js';
import { isField, isShared, tierName } from '../policy/parse/policy-fields.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import { mistake, RateLimitConfigError } from '../util/errors.js';
import { andThen, type MaybePromise } from '../util/maybe-promise.js';
import { requireKnownFields } from '../util/parse-values.js';
import { accountOf } from './accounts.js';
import type { Address } from './addresses.js';
import type { Caller, CallerFacts, CallerSource } from './caller.js';
import type { Callers } from './callers.js';
import { bareKey, idText, isNothing, parseId, typedName } from './ids.js';

const NO_FACTS: CallerFacts = {};
/** The fields that name one caller. A country or a tier is shared by many. */
const NAMES = ['user', 'org', 'apiKey', 'account', 'ip', 'id'] as const;
export const CALLER_FIELDS = [...NAMES, 'country', 'tier'];
/** Operators read these errors too, on the admin page. */
const PLAIN_WORDS: Partial<Record<CallerKind, string>> = {
  org: 'organisation',
  apiKey: 'API key',
  ip: 'IP address',
  key: 'a key of your own',
};

function inWords(kind: CallerKind): string {
  return PLAIN_WORDS[kind] ?? kind;
}

function parseCallerId(id: unknown): Identity {
  const identity = typeof id === 'string' && Identity.fromId(id.trim());
  if (identity) return identity;
  const fix =
    "no caller has such an id. Copy one, such as 'u:42', from an event or the top callers.";
  throw mistake("The caller's id", id, fix);
}

/** A string names a caller if the policy counts by a function or a field, or has no `by` and only code calls it. */
function takesOwnKeys({ current, declared, limitsRequests }: PolicyEntry): boolean {
  return current.by.some((key) => typeof key !== 'string') || (!declared.by && !limitsRequests);
}

function kindsOf(entry: PolicyEntry): CallerKind[] {
  const kinds = entry.current.by.filter((key) => typeof key === 'string');
  return takesOwnKeys(entry) ? [...kinds, 'key'] : kinds;
}

function byId(entry: PolicyEntry, identity: Identity): Identity {
  const { kind, id } = identity;
  // An override can still be removed after its policy has come to count by something else.
  if (kind === 'ip' || kindsOf(entry).includes(kind) || entry.overrides.has(id)) return identity;
  throw mistake("The caller's id", id, `policy '${entry.name}' never counts by ${inWords(kind)}.`);
}

function byOwnKey(entry: PolicyEntry, key: string): Identity {
  const { by } = entry.current;
  if (takesOwnKeys(entry)) return Identity.of('key', by.some(isField) ? typedName(key) : key);
  // The text may be an API key, which must not reach a log.
  const shown = by.includes('apiKey') ? '...' : key.slice(0, 80);
  const forms = kindsOf(entry).flatMap((kind) => (isShared(kind) ? [] : `{ ${kind}: '${shown}' }`));
  throw new RateLimitConfigError(
    `Policy '${entry.name}' never counts by a key of your own, which is what plain text names. Write ${forms.join(' or ')}.`,
  );
}

/** A caller that the app names in a call to `RateLimiter` or `RateLimitPolicies`. */
export class GivenCaller implements CallerSource {
  stage: Stage = 'handler';
  readonly request = undefined;
  readonly address: Address | undefined;
  private readonly facts: CallerFacts = NO_FACTS;
  /** A key of the app's own, given in place of facts. It may be an object such as an ObjectId. */
  private readonly key: string | undefined;
  /** The caller that `id` names. */
  private readonly known: Identity | undefined;

  /**
   * @param charging True if the call spends quota, which an unknown API key must not get.
   * @param needsTier True if the call's result depends on the caller's limits.
   */
  constructor(
    caller: Caller,
    private readonly callers: Callers,
    private readonly charging = false,
    private readonly needsTier = charging,
  ) {
    this.key = caller?.constructor === Object ? undefined : idText(caller);
    if (this.key !== undefined || typeof caller !== 'object' || caller === null) return;
    if (Array.isArray(caller)) throw new RateLimitConfigError('The caller is a list. Give one.');
    this.facts = caller;
    const { id, ip } = caller;
    // A caller from an event or from `topCallers` has other fields beside its `id`.
    if (id === undefined) requireKnownFields(caller, 'the caller', CALLER_FIELDS);
    else this.known = parseCallerId(id);
    if (ip === undefined || ip === null) return;
    this.address = callers.address(String(ip));
    if (!this.address) throw mistake("The caller's ip", ip, 'give an IPv4 or IPv6 address.');
  }

  get tier(): string | undefined {
    const { tier } = this.facts;
    const name = tierName(tier);
    if (name !== undefined || isNothing(tier)) return name;
    throw mistake("The caller's tier", tier, "give a tier's name.");
  }

  get omitsTier(): boolean {
    return this.needsTier && !('tier' in this.facts);
  }

  get account(): string | undefined {
    return parseId(this.facts.account, "The caller's account");
  }

  user(): string | undefined {
    return parseId(this.facts.user, "The caller's user") ?? this.known?.id.match(/^u:(.+)/)?.[1];
  }

  org(): string | undefined {
    return parseId(this.facts.org, "The caller's org") ?? this.known?.id.match(/^o:(.+)/)?.[1];
  }

  apiKey(): string | undefined {
    return bareKey(parseId(this.facts.apiKey, "The caller's apiKey"));
  }

  country(): string | undefined {
    const { country } = this.facts;
    if (isNothing(country) || String(country).trim().length === 2) return countryCode(country);
    throw mistake("The caller's country", country, "use a two-letter ISO 3166 code, such as 'DE'.");
  }

  ownKey(): undefined {
    return undefined;
  }

  /** A policy's functions need a request, so they do not run. */
  costUnder(binding: Binding): number {
    const cost = costIn(binding);
    return typeof cost === 'number' ? cost : 1;
  }

  identityUnder({ entry }: Pick<Binding, 'entry'>): MaybePromise<Identity> {
    const { known, key } = this;
    if (known) return byId(entry, known);
    if (key !== undefined && !isShared(entry.current.by[0])) return byOwnKey(entry, key);
    const found = this.callers.identify(entry.current, this);
    if (found instanceof Identity) return found;
    return andThen(found, (identity) => identity ?? this.lastResort(entry));
  }

  /** True if the policy has a counter for this caller alone, not a shared one or a fallback. */
  async isCountedBy(entry: PolicyEntry): Promise<boolean> {
    if (this.key !== undefined) return takesOwnKeys(entry);
    const { kind } = this.known ?? (await this.callers.identify(entry.current, this)) ?? {};
    return !!kind && kind !== 'country' && !isShared(kind) && kindsOf(entry).includes(kind);
  }

  /** Every id that the caller goes by. Throws if there is none. */
  async ids(): Promise<string[]> {
    const { key, address, known } = this;
    if (key !== undefined) return [...new Set(idsOfNames({ key }, { key: typedName(key) }))];
    const account = await this.callers.accounts.of(this);
    const ids = idsOfNames(
      { user: this.user(), org: this.org(), apiKey: this.apiKey() },
      { apiKey: account?.id, org: account?.org },
    );
    for (const identity of [address, known]) if (identity) ids.push(identity.id);
    if (ids.length > 0) return [...new Set(ids)];
    throw new RateLimitConfigError(
      'The caller names nobody. Give a user, an organisation, an API key or an IP address, as in { user }.',
    );
  }

  /** The ids of this one caller: of a key, but not of its organisation. Throws if it names several. */
  async ownIds(policies: readonly PolicyEntry[]): Promise<string[]> {
    if (this.key !== undefined && !policies.some(takesOwnKeys))
      throw new RateLimitConfigError(
        'No policy counts by a key of your own. Write { user } or { org }.',
      );
    const named = NAMES.filter((field) => !isNothing(this.facts[field]));
    if (named.length > 1)
      throw new RateLimitConfigError(`The caller has ${named.join(' and ')}. Give only one.`);
    const ids = await this.ids();
    return named[0] === 'apiKey' ? ids.filter((id) => !id.startsWith('o')) : ids;
  }

  /** In a call that spends no quota, a key that `verify` does not know is taken for an account's id. */
  private lastResort(entry: PolicyEntry): Identity {
    const kinds = kindsOf(entry);
    const key = kinds.includes('apiKey') ? this.apiKey() : undefined;
    if (key === undefined) {
      const forms = kinds.map((kind) => (kind === 'key' ? 'a string' : `{ ${kind} }`));
      throw new RateLimitConfigError(
        `Policy '${entry.name}' finds nothing in this caller to count by. It counts by ${kinds.map(inWords).join(' or ')}, so give ${forms.join(' or ')}.`,
      );
    }
    const hasFailed = this.callers.accounts.lookUp(this)?.failed;
    if (!this.charging && !hasFailed) return accountOf(key).identity;
    throw new RateLimitConfigError(
      `The API key was not verified, since ${hasFailed ? 'its look-up failed' : 'it is unknown'}, so policy '${entry.name}' has nothing to count by. Give the caller's ip too, or name it as { account }.`,
    );
  }
}
