import type { Address } from '../callers/addresses.js';
import { UnclearCaller, type CallerSource } from '../callers/caller.js';
import type { Callers } from '../callers/callers.js';
import { bareKey, idText, parseId } from '../callers/ids.js';
import { Identity } from '../model/identity.js';
import { MAX_QUOTA } from '../model/limit.js';
import { costIn, isTentative, Level, type Binding, type Stage } from '../policy/binding.js';
import { countryCode } from '../policy/parse/countries.js';
import { isField } from '../policy/parse/policy-fields.js';
import type { OwnKey, RequestFunction } from '../policy/policy-options.js';
import type { Policy } from '../policy/policy.js';
import { causeOf } from '../util/errors.js';
import type { Warn } from '../util/log.js';
import { andThen, attempt, ignore, inTime, type MaybePromise } from '../util/maybe-promise.js';
import { parseCount } from '../util/parse-values.js';
import type { ClientAddresses } from './client-address.js';
import type { Exchange } from './exchange.js';
import { hasUnparsedBody, readField } from './field.js';

const NO_USER = 'the request has no user';
const NO_ORG = 'it gives no organisation';

export interface CallerTools {
  readonly callers: Callers;
  readonly addresses: ClientAddresses;
  readonly warn: Warn;
}

interface UserHolder {
  readonly user?: Record<string, unknown>;
  readonly raw?: UserHolder;
}

/** Finds the caller of a request on any transport, from the request and the app's functions. */
export class RequestCaller implements CallerSource {
  readonly tier = undefined;
  readonly account = undefined;
  /** The second argument of the app's functions. There is none at the edge. */
  context: unknown = undefined;
  /** The arguments of a GraphQL field, or the payload of a message. */
  input: unknown = undefined;
  stage: Stage = 'edge';
  private knownAddress: Address | undefined = undefined;

  constructor(
    readonly exchange: Exchange,
    private readonly tools: CallerTools,
  ) {}

  get address(): Address | undefined {
    const { raw } = this.exchange;
    return (this.knownAddress ??= raw && this.tools.addresses.clientOf(raw));
  }

  get request(): unknown {
    return this.exchange.request;
  }

  /** Whether an interceptor has yet to parse the body, as Multer's does. */
  get awaitsBody(): boolean {
    return this.exchange.endsWithResponse === true && hasUnparsedBody(this.exchange);
  }

  costUnder(binding: Binding): MaybePromise<number | undefined> {
    const { name, current } = binding.entry;
    const { skip } = current;
    if (!skip) return this.costOf(binding);
    const skipped = this.ask(skip, Boolean, (error) =>
      this.failed(`The skip of '${name}'`, error, 'the request is limited'),
    );
    return andThen(skipped, (skips) => (skips ? undefined : this.costOf(binding)));
  }

  identityUnder(binding: Binding): MaybePromise<Identity | undefined> {
    const identity = this.tools.callers.identify(binding.entry.current, this);
    if (identity instanceof Identity && identity.kind !== 'ip') return identity;
    return this.fallBack(binding, identity);
  }

  user(): MaybePromise<string | undefined> {
    const find = this.tools.callers.config.identify.user;
    if (find)
      return this.ask(find, parseId, (error) => this.failed('identify.user', error, NO_USER));
    const user = this.userObject;
    if (!user) return undefined;
    try {
      const id = idText(user.id) ?? idText(user.sub) ?? idText(user.userId) ?? idText(user._id);
      if (id !== undefined) return id;
      throw new Error('it has no id, sub, userId or _id. Set identify.user');
    } catch (error) {
      return this.failed('req.user', error, NO_USER);
    }
  }

  org(): MaybePromise<string | undefined> {
    const find = this.tools.callers.config.identify.org;
    if (find) return this.ask(find, parseId, (error) => this.failed('identify.org', error, NO_ORG));
    try {
      return parseId(this.userObject?.orgId, 'It');
    } catch (error) {
      return this.failed('req.user.orgId', error, NO_ORG);
    }
  }

  /** Returns a function that tells whether the request has gained a user since this call. */
  watchLogin(): () => MaybePromise<boolean> {
    const find = this.tools.callers.config.identify.user;
    const userId = (): MaybePromise<string | undefined> => find && this.ask(find, idText, ignore);
    const firstUser = this.userObject;
    const firstId = userId();
    return () =>
      Boolean(this.userObject && this.userObject !== firstUser) ||
      andThen(userId(), (id) => andThen(firstId, (first) => id !== undefined && id !== first));
  }

  apiKey(): string | undefined {
    const value = this.exchange.raw?.headers[this.tools.callers.config.identify.apiKey.header];
    return bareKey(value?.toString());
  }

  country(): string | undefined {
    const { raw } = this.exchange;
    const header = this.tools.callers.config.identify.country?.header;
    const value = header && raw?.headers[header];
    return raw && value && this.tools.addresses.comesThroughProxy(raw)
      ? countryCode(value)
      : undefined;
  }

  ownKey(key: OwnKey, policy: Policy): MaybePromise<string | undefined> {
    const countsFailures = policy.count === 'failures';
    if (isField(key)) return readField(this, key.field, countsFailures, this.tools.warn);
    return this.ask(key, parseId, (error) => {
      const place = `The by function of '${policy.context.name}'`;
      if (!countsFailures) return this.failed(place, error, 'it gives no identity');
      const fix = 'It also runs before your guards, and must not throw there.';
      this.tools.warn(
        `${place} failed (${causeOf(error)}), so the request gets 400. ${fix}`,
        place,
      );
      throw new UnclearCaller('The request does not say clearly whom it is for.');
    });
  }

  private get userObject(): Record<string, unknown> | undefined {
    const request = this.exchange.request as UserHolder | undefined;
    // On Fastify, middleware gets only Node's request.
    return request?.user ?? (request?.raw === this.exchange.raw ? request?.raw?.user : undefined);
  }

  /** Handles a caller that has no identity but its address, or not even that. */
  private fallBack(
    binding: Binding,
    identity: MaybePromise<Identity | undefined>,
  ): MaybePromise<Identity | undefined> {
    if (identity instanceof Promise) return identity.then((known) => this.fallBack(binding, known));
    const { name, current } = binding.entry;
    const lacksOrg = identity?.kind === 'ip' && current.by.at(-1) === 'org';
    if (lacksOrg && this.userObject && !this.tools.callers.config.identify.org)
      this.warn(`req.user has no orgId, so '${name}' counts it by address. Set identify.org.`);
    // A global policy is written for clients, and must not put all of a service's peers in one counter.
    if (identity || (binding.level === Level.global && !this.exchange.raw)) return identity;
    this.warn(`'${name}' found neither an identity nor an address. Such calls share one counter.`);
    return Identity.UNKNOWN;
  }

  private costOf(binding: Binding): MaybePromise<number> {
    const cost = costIn(binding) ?? 1;
    const { stage } = this;
    // A request that the app's guards have rejected causes none of the work that its cost is for.
    const most = stage === 'rejected' && binding.entry.current.count !== 'failures' ? 1 : MAX_QUOTA;
    if (typeof cost === 'number') return Math.min(cost, most);
    const place = `The cost under '${binding.entry.name}'`;
    const parse = (given: unknown): number =>
      Math.min(parseCount(given, place, 0, MAX_QUOTA), most);
    return this.ask(cost, parse, (error) => {
      // The app's guards have not accepted this call. It still counts, and gets their error, not this one.
      if (isTentative(stage)) return 1;
      if (stage === 'afterGuards' && this.awaitsBody)
        this.tools.warn(
          `${place} failed before the body was parsed. It is asked again after your interceptors, so allow for that, as in req.files?.length ?? 1.`,
          place,
        );
      throw error;
    });
  }

  /** Calls a function of the app's and parses its answer. Errors and timeouts go to `onError`. */
  private ask<T>(
    appFunction: RequestFunction<unknown>,
    parse: (answer: unknown) => T,
    onError: (error: unknown) => T,
  ): MaybePromise<T> {
    const { timeoutMs } = this.tools.callers.config;
    return attempt(
      () => andThen(inTime(appFunction(this.request, this.context), timeoutMs), parse),
      onError,
    );
  }

  private failed(place: string, error: unknown, outcome: string): undefined {
    this.warn(`${place} failed (${causeOf(error)}), so ${outcome}.`, place);
  }

  /** Stays silent before the app's guards have passed, since the request may lack its user until then. */
  private warn(message: string, topic = message): void {
    if (!isTentative(this.stage)) this.tools.warn(message, topic);
  }
}
