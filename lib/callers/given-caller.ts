import { mistake, RateLimitConfigError } from '../util/errors.js';
import { Identity, idOf, idsOfNames } from '../model/identity.js';
import { andThen, type MaybePromise } from '../util/maybe-promise.js';
import { costIn, type Binding, type Stage } from '../policy/binding.js';
import { countryCode } from '../policy/parse/countries.js';
import { isField, tierName } from '../policy/parse/policy-fields.js';
import { quoted, requireKnownFields } from '../policy/parse/values.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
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

/** A policy without `by` that only the app's code calls has no other way to know its callers. */
function takesOwnKeys({ current, code, limitsRequests }: PolicyEntry): boolean {
  return current.by.some((key) => typeof key !== 'string') || (!code.by && !limitsRequests);
}

/** A caller that the app names in a call to `RateLimiter` or `RateLimitPolicies`. */
export class GivenCaller implements CallerSource {
  stage: Stage = 'handler';
  readonly request = undefined;
  readonly address: Address | undefined;
  private readonly facts: CallerFacts = NO_FACTS;

  /** @param charging Whether quota is at stake, so that an unknown key must not get one. */
  constructor(
    private readonly caller: Caller,
    private readonly callers: Callers,
    private readonly charging = false,
  ) {
    if (typeof caller !== 'object' || caller === null) return;
    // An instance of a class may be an id itself.
    if (caller.constructor !== Object && idText(caller) !== undefined) return;
    // An `id` may come with all else that an event or `topCallers` shows.
    if (caller.id === undefined) requireKnownFields(caller, 'the caller', CALLER_FIELDS);
    const { ip } = (this.facts = caller);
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
    const { by } = entry.current;
    if (this.facts.id !== undefined) return this.byId(entry, this.facts.id);
    const isShared = by[0] === 'global' || by[0] === 'server';
    const own = this.facts === NO_FACTS && !isShared ? idText(this.caller) : undefined;
    if (own !== undefined) return this.byOwnKey(entry, own);
    const found = this.callers.identify(entry.current, this);
    return found instanceof Identity
      ? found
      : andThen(found, (identity) => identity ?? this.lastResort(entry));
  }

  /** Whether a policy has a counter for just this caller, not one that others share or fall back on. */
  async isCountedBy(entry: PolicyEntry): Promise<boolean> {
    const { by } = entry.current;
    if (this.facts === NO_FACTS) return takesOwnKeys(entry);
    const { id } = this.facts;
    const identity =
      id === undefined ? await this.callers.identify(entry.current, this) : Identity.fromId(id);
    const kind = identity?.kind;
    if (kind === undefined || kind === 'global' || kind === 'server' || kind === 'country')
      return false;
    return kind === 'key' ? takesOwnKeys(entry) : by.includes(kind);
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
    throw mistake(
      'The caller',
      Object.keys(this.facts),
      'it names nobody. Give one such as { org } or { user }.',
    );
  }

  private byId(entry: PolicyEntry, id: unknown): Identity {
    const identity = typeof id === 'string' ? Identity.fromId(id.trim()) : undefined;
    if (!identity) {
      const fix = 'give an id as an event or topCallers shows it, or use { user }.';
      throw mistake("The caller's id", id, fix);
    }
    const { kind } = identity;
    const isCounted =
      kind === 'key' ? takesOwnKeys(entry) : kind === 'ip' || entry.current.by.includes(kind);
    // An override stays within reach when its policy comes to count by something else.
    if (isCounted || entry.overrides.has(identity.id)) return identity;
    throw mistake("The caller's id", id, `policy '${entry.name}' never counts by ${kind}.`);
  }

  private byOwnKey(entry: PolicyEntry, key: string): Identity {
    const { by } = entry.current;
    if (takesOwnKeys(entry)) return Identity.of('key', by.some(isField) ? typedName(key) : key);
    // What was meant as an API key must not reach a log.
    const shown = by.includes('apiKey') ? "'...'" : quoted([key.slice(0, 80)]);
    const forms = by.flatMap((kind) =>
      kind === 'global' || kind === 'server' ? [] : `{ ${String(kind)}: ${shown} }`,
    );
    throw new RateLimitConfigError(
      `The caller is a key of your own, which policy '${entry.name}' never counts by. Write ${forms.join(' or ')}.`,
    );
  }

  /** For an operator, a key that `verify` does not know may be the id of an account. */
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
