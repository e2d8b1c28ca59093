import { Identity, idOf } from '../model/identity.js';
import type { Warn } from '../util/log.js';
import type { MaybePromise } from '../util/maybe-promise.js';
import { tierName } from '../policy/parse/policy-fields.js';
import type { ApiKeyAccount, CallerSource } from './caller.js';
import type { IdentifyConfig } from './identify-config.js';
import { ID_FORMS, idText, isNothing, kindOfValue } from './ids.js';
import type { LookupCache } from './lookup-cache.js';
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

export function accountOf(key: string, answer: unknown): Account | undefined {
  // An empty list is a query that found no rows.
  if (!answer || (Array.isArray(answer) && answer.length === 0)) return undefined;
  const given = answer as Partial<ApiKeyAccount>;
  const id = idText(given.id) ?? key;
  const shownId = id.includes(key) || (id.length >= 16 && key.includes(id)) ? undefined : id;
  const org = idText(given.org ?? given.orgId);
  return {
    identity: Identity.of('apiKey', id, shownId),
    id,
    shownId,
    org,
    tier: tierName(given.tier),
  };
}

/** The ids under which a key, its account and its organisation are refreshed. */
export function idsOfKey(key: string, account: Account | undefined): string[] {
  const org = account?.org === undefined ? [] : [idOf('org', account.org)];
  return [idOf('apiKey', key), ...(account ? [account.identity.id] : []), ...org];
}

/** Finds the account behind an API key. */
export class Accounts {
  constructor(
    private readonly verify: IdentifyConfig['apiKey']['verify'],
    private readonly cache: LookupCache<Account>,
    private readonly warn: Warn,
  ) {}

  of(source: CallerSource): MaybePromise<Account | undefined> {
    if (source.account !== undefined) return accountOf(source.account, true);
    if (this.verify !== false) return this.lookUp(source)?.value;
    const key = source.apiKey();
    return key === undefined ? undefined : accountOf(key, true);
  }

  /** Reads only the cache, since a refused request must not be able to cause a look-up. */
  known(source: CallerSource): Account | undefined {
    const key = this.verify && source.apiKey();
    return key ? this.cache.peek(key) : undefined;
  }

  lookUp(source: CallerSource): Lookup<Account> | undefined {
    const { verify } = this;
    const key = verify && source.apiKey();
    if (!verify || !key) return undefined;
    return this.cache.get({
      key,
      load: () => verify(key),
      parse: (answer) => this.parse(key, answer),
      callerIds: (account) => idsOfKey(key, account),
      secret: key,
    });
  }

  private parse(key: string, answer: unknown): Account | undefined {
    for (const field of ['id', 'org', 'orgId'] as const) {
      const value = (answer as Partial<ApiKeyAccount> | undefined)?.[field];
      if (isNothing(value) || idText(value) !== undefined) continue;
      const topic = `identify.apiKey.verify gave an ${field} that is ignored`;
      this.warn(`${topic}, since it is ${kindOfValue(value)}. Give ${ID_FORMS}.`, topic);
    }
    return accountOf(key, answer);
  }
}
