import { Identity, idOf, idsOfNames, type CallerKind } from '../model/identity.js';
import { costIn, type Binding, type Stage } from '../policy/binding.js';
import { countryCode } from '../policy/parse/countries.js';
import { isField, isShared, tierName } from '../policy/parse/policy-fields.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import { mistake, RateLimitConfigError } from '../util/errors.js';
import { andThen, type MaybePromise } from '../util/maybe-promise.js';
import { quoted, requireKnownFields } from '../util/parse-values.js';
import { accountOf, idsOfKey } from './accounts.js';
import type { Address } from './addresses.js';
import type { Caller, CallerFacts, CallerSource } from './caller.js';
import type { Callers } from './callers.js';
import { bareKey, ID_FORMS, idText, isNothing, kindOfValue, typedName } from './ids.js';

const NO_FACTS: CallerFacts = {};
export const CALLER_FIELDS = ['user', 'org', 'apiKey', 'account', 'ip', 'country', 'tier', 'id'];

function givenId(value: unknown, field: string): string | undefined {
  const text = idText(value);
  if (text !== undefined || isNothing(value)) return text;
  throw new RateLimitConfigError(
    `The caller's ${field} is ${kindOfValue(value)}: give ${ID_FORMS}.`,
  );
}

/** A string names a caller if the policy counts by a function or a field, or has no `by` and only code calls it. */
function takesOwnKeys({ current, declared, limitsRequests }: PolicyEntry): boolean {
  return current.by.some((key) => typeof key !== 'string') || (!declared.by && !limitsRequests);
}

function countsBy(entry: PolicyEntry, kind: CallerKind): boolean {
  return kind === 'key' ? takesOwnKeys(entry) : entry.current.by.includes(kind);
}

/** A caller that the app names in a call to `RateLimiter` or `RateLimitPolicies`. */
export class GivenCaller implements CallerSource {
  stage: Stage = 'handler';
  readonly request = undefined;
  readonly address: Address | undefined;
  private readonly facts: CallerFacts = NO_FACTS;

  /** @param charging True if the call spends quota, which an unknown API key must not get. */
  constructor(
    private readonly caller: Caller,
    private readonly callers: Callers,
    private readonly charging = false,
  ) {
    if (typeof caller !== 'object' || caller === null) return;
    // An object such as an ObjectId is itself a key, not a set of facts.
    if (caller.constructor !== Object && idText(caller) !== undefined) return;
    // A caller from an event or from `topCallers` has other fields beside its `id`.
    if (caller.id === undefined) requireKnownFields(caller, 'the caller', CALLER_FIELDS);
    this.facts = caller;
    const { ip } = caller;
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

  get account(): string | undefined {
    return givenId(this.facts.account, 'account');
  }

  user(): string | undefined {
    return givenId(this.facts.user, 'user') ?? /^u:(.+)/.exec(this.facts.id ?? '')?.[1];
  }

  org(): string | undefined {
    return givenId(this.facts.org, 'org') ?? /^o:(.+)/.exec(this.facts.id ?? '')?.[1];
  }

  apiKey(): string | undefined {
    return bareKey(givenId(this.facts.apiKey, 'apiKey'));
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
    if (this.facts.id !== undefined) return this.byId(entry, this.facts.id);
    const own = this.facts === NO_FACTS ? idText(this.caller) : undefined;
    if (own !== undefined && !isShared(entry.current.by[0])) return this.byOwnKey(entry, own);
    const found = this.callers.identify(entry.current, this);
    if (found instanceof Identity) return found;
    return andThen(found, (identity) => identity ?? this.lastResort(entry));
  }

  /** True if the policy has a counter for this caller alone, not a shared one or a fallback. */
  async isCountedBy(entry: PolicyEntry): Promise<boolean> {
    if (this.facts === NO_FACTS) return takesOwnKeys(entry);
    const { id } = this.facts;
    const identity =
      id === undefined ? await this.callers.identify(entry.current, this) : Identity.fromId(id);
    const kind = identity?.kind;
    return kind !== undefined && kind !== 'country' && !isShared(kind) && countsBy(entry, kind);
  }

  /** Every id that the caller goes by. Throws if there is none. */
  async ids(): Promise<string[]> {
    const own = this.facts === NO_FACTS ? idText(this.caller) : undefined;
    if (own !== undefined) return [idOf('key', own), idOf('key', typedName(own))];
    const key = this.apiKey();
    const ids = [
      ...idsOfNames({ user: this.user(), org: this.org(), apiKey: this.account }),
      ...(key === undefined ? [] : idsOfKey(key, await this.callers.accounts.of(this))),
      ...[this.address, Identity.fromId(String(this.facts.id))].flatMap((known) => known?.id ?? []),
    ];
    if (ids.length > 0) return ids;
    const fix = 'it names nobody. Give one such as { org } or { user }.';
    throw mistake('The caller', Object.keys(this.facts), fix);
  }

  /** The ids of this one caller: of a key, but not of its organisation. Throws if it names several. */
  async ownIds(policies: readonly PolicyEntry[]): Promise<string[]> {
    if (this.facts === NO_FACTS && !policies.some(takesOwnKeys))
      throw new RateLimitConfigError(
        'No policy counts by a key of your own. Write { user } or { org }.',
      );
    const fields = ['user', 'org', 'apiKey', 'account', 'ip', 'id'] as const;
    const named = fields.filter((field) => !isNothing(this.facts[field]));
    if (named.length > 1)
      throw mistake('The caller', named, 'that is several. Give only one, such as { user }.');
    const ids = [...new Set(await this.ids())];
    return named[0] === 'apiKey' ? ids.filter((id) => !id.startsWith('o')) : ids;
  }

  private byId(entry: PolicyEntry, id: unknown): Identity {
    const identity = typeof id === 'string' ? Identity.fromId(id.trim()) : undefined;
    if (!identity) {
      const fix = 'give an id as an event or topCallers shows it, or use { user }.';
      throw mistake("The caller's id", id, fix);
    }
    const { kind } = identity;
    // An override can still be removed after its policy has come to count by something else.
    if (kind === 'ip' || countsBy(entry, kind) || entry.overrides.has(identity.id)) return identity;
    throw mistake("The caller's id", id, `policy '${entry.name}' never counts by ${kind}.`);
  }

  private byOwnKey(entry: PolicyEntry, key: string): Identity {
    const { by } = entry.current;
    if (takesOwnKeys(entry)) return Identity.of('key', by.some(isField) ? typedName(key) : key);
    // The text may be an API key, which must not reach a log.
    const shown = by.includes('apiKey') ? "'...'" : quoted([key.slice(0, 80)]);
    const forms = by
      .filter((kind) => !isShared(kind))
      .map((kind) => `{ ${String(kind)}: ${shown} }`);
    throw new RateLimitConfigError(
      `The caller is a key of your own, which policy '${entry.name}' never counts by. Write ${forms.join(' or ')}.`,
    );
  }

  /** In a call that spends no quota, a key that `verify` does not know is taken for an account's id. */
  private lastResort(entry: PolicyEntry): Identity {
    const { name, current } = entry;
    const key = current.by.includes('apiKey') ? this.apiKey() : undefined;
    if (key !== undefined) {
      const account = accountOf(key, !this.charging && !this.callers.accounts.lookUp(this)?.failed);
      if (account) return account.identity;
      throw new RateLimitConfigError(
        `The caller's apiKey was not verified, so policy '${name}' has nothing to count by. Give its ip too, or name it as { account }.`,
      );
    }
    const kinds = current.by.filter((kind) => typeof kind === 'string');
    const forms = [
      kinds.length > 0 ? `an object with one of ${quoted(kinds)}` : [],
      takesOwnKeys(entry) ? 'a string as a key of your own' : [],
    ];
    // Only the fields are shown, since one of the values may be a secret.
    const shown = this.facts === NO_FACTS ? this.caller : Object.keys(this.facts);
    const fix = `policy '${name}' finds nothing in it to count by. Give ${forms.flat().join(', or ')}.`;
    throw mistake('The caller', shown, fix);
  }
}
