import { detached, Identity, idsOfNames } from '../model/identity.js';
import { lruCache } from '../util/caches.js';
import { causeOf } from '../util/errors.js';
import type { Warn } from '../util/log.js';
import type { MaybePromise } from '../util/maybe-promise.js';
import { tierName } from '../policy/parse/policy-fields.js';
import type { ApiKeyAccount, CallerSource } from './caller.js';
import type { IdentifyConfig } from './identify-config.js';
import { parseId } from './ids.js';
import { MAX_ENTRIES, type LookupCache } from './lookup-cache.js';
import type { Lookup } from './lookup.js';

/** A verified API key. */
export interface Account {
  readonly identity: Identity;
  readonly id: string;
  /** The id, unless showing it would give the key away. */
  readonly shownId: string | undefined;
  readonly org: string | undefined;
  readonly tier: string | undefined;
}

export function accountOf(id: string, isShown = false, org?: string, tier?: string): Account {
  const shownId = isShown ? id : undefined;
  return { identity: Identity.of('apiKey', id, shownId), id, shownId, org, tier };
}

/** Finds the account behind an API key. */
export class Accounts {
  /** By the id of the account's identity. */
  private readonly latestKeys = lruCache<string>(MAX_ENTRIES);

  constructor(
    private readonly verify: IdentifyConfig['apiKey']['verify'],
    private readonly cache: LookupCache<Account>,
    private readonly warn: Warn,
  ) {}

  of(source: CallerSource): MaybePromise<Account | undefined> {
    if (source.account !== undefined) return accountOf(source.account, this.verify !== false);
    if (this.verify !== false) return this.lookUp(source)?.value;
    const key = source.apiKey();
    return key === undefined ? undefined : accountOf(key);
  }

  /** Reads only the cache, since a refused request must not be able to cause a look-up. */
  known(source: CallerSource): Account | undefined {
    const key = this.verify && source.apiKey();
    return key ? this.cache.peek(key) : undefined;
  }

  /** The key that `verify` last accepted for an account, if it is still cached. Never show the key. */
  latestOf(callerId: string): { key: string; account: Account } | undefined {
    const key = this.latestKeys.get(callerId);
    const account = key && this.cache.peek(key);
    return account && account.identity.id === callerId ? { key, account } : undefined;
  }

  lookUp(source: CallerSource): Lookup<Account> | undefined {
    const { verify } = this;
    const key = verify && source.apiKey();
    if (!verify || !key) return undefined;
    return this.cache.get({
      key,
      load: () => verify(key),
      parse: (answer) => this.parse(key, answer),
      callerIds: (account) =>
        idsOfNames({ apiKey: key }, { apiKey: account?.id, org: account?.org }),
      secret: key,
    });
  }

  private parse(key: string, answer: unknown): Account | undefined {
    // An empty list is a query that found no rows.
    if (!answer || (Array.isArray(answer) && answer.length === 0)) return undefined;
    const given = answer as Partial<ApiKeyAccount>;
    const id = this.idIn(given.id, 'id') ?? key;
    const org = this.idIn(given.org ?? given.orgId, 'org');
    const showsKey = id.includes(key) || (id.length >= 16 && key.includes(id));
    const account = accountOf(id, !showsKey, org, tierName(given.tier));
    this.latestKeys.set(account.identity.id, detached(key));
    return account;
  }

  private idIn(value: unknown, field: string): string | undefined {
    const place = `The ${field} from identify.apiKey.verify`;
    try {
      return parseId(value, place);
    } catch (error) {
      return void this.warn(`${causeOf(error)} It is ignored.`, place);
    }
  }
}
