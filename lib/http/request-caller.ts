import type { Address } from '../callers/addresses.js';
import { UnclearCaller, type CallerSource } from '../callers/caller.js';
import type { Callers } from '../callers/callers.js';
import { bareKey, ID_FORMS, idText, isNothing, kindOfValue } from '../callers/ids.js';
import { causeOf } from '../util/errors.js';
import { Identity } from '../model/identity.js';
import { MAX_QUOTA } from '../model/limit.js';
import type { Warn } from '../util/log.js';
import {
  allOf,
  andThen,
  attempt,
  ignore,
  inTime,
  type MaybePromise,
} from '../util/maybe-promise.js';
import { costIn, isTentative, Level, type Binding, type Stage } from '../policy/binding.js';
import { countryCode } from '../policy/parse/countries.js';
import { isField } from '../policy/parse/policy-fields.js';
import { isRecord, parseCount } from '../policy/parse/values.js';
import type { FieldKey, OwnKey, RequestFunction } from '../policy/policy-options.js';
import type { Policy } from '../policy/policy.js';
import type { ClientAddresses } from './client-address.js';
import type { Exchange } from './exchange.js';
import { fieldIn, hidesFields, isUnparsed, queryOf, readableBody } from './field.js';

export interface CallerTools {
  readonly callers: Callers;
  readonly addresses: ClientAddresses;
  readonly warn: Warn;
}

interface UserHolder {
  readonly user?: Record<string, unknown>;
  readonly raw?: UserHolder;
}

function idIn(answer: unknown): string | undefined {
  const id = idText(answer);
  if (id !== undefined || isNothing(answer)) return id;
  throw new TypeError(`it gave ${kindOfValue(answer)}, and an id is ${ID_FORMS}`);
}

const NO_USER = 'the request has no user';
const NO_ORG = 'it gives no organisation';

/** The caller of a request on any transport, as the request and the app's functions tell of it. */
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
    private readonly exchange: Exchange,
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
    const { raw, endsWithResponse } = this.exchange;
    if (!raw || !endsWithResponse) return false;
    return isUnparsed(raw, readableBody(raw, (this.request as { body?: unknown }).body));
  }

  costUnder(binding: Binding): MaybePromise<number | undefined> {
    const { name, current } = binding.entry;
    const { skip } = current;
    if (!skip) return this.costOf(binding);
    const skipped = attempt(
      () => this.ask(skip),
      (error) => this.warn(`The skip of '${name}'`, error, 'the request is limited'),
    );
    return andThen(skipped, (skips) => (skips ? undefined : this.costOf(binding)));
  }

  identityUnder(binding: Binding): MaybePromise<Identity | undefined> {
    const identity = this.tools.callers.identify(binding.entry.current, this);
    if (identity instanceof Identity && identity.kind !== 'ip') return identity;
    return this.asLastResort(binding, identity);
  }

  user(): MaybePromise<string | undefined> {
    const find = this.tools.callers.config.identify.user;
    if (find) return this.idFrom(find, 'identify.user', NO_USER);
    const user = this.userObject;
    try {
      if (!user) return undefined;
      const id = idText(user.id) ?? idText(user.sub) ?? idText(user.userId) ?? idText(user._id);
      if (id !== undefined) return id;
      throw new Error('it has no id, sub, userId or _id. Set identify.user');
    } catch (error) {
      return this.warn('req.user', error, NO_USER);
    }
  }

  org(): MaybePromise<string | undefined> {
    const find = this.tools.callers.config.identify.org;
    if (find) return this.idFrom(find, 'identify.org', NO_ORG);
    try {
      return idIn(this.userObject?.orgId);
    } catch (error) {
      return this.warn('req.user.orgId', error, NO_ORG);
    }
  }

  /** Gives a test of whether the request has gained a user since now. */
  watchLogin(): () => MaybePromise<boolean> {
    const find = this.tools.callers.config.identify.user;
    const id = (): MaybePromise<string | undefined> =>
      find && attempt(() => andThen(this.ask(find), idText), ignore);
    const [user, firstId] = [this.userObject, id()];
    return () =>
      Boolean(this.userObject && this.userObject !== user) ||
      andThen(allOf([firstId, id()]), ([was, is]) => is !== undefined && is !== was);
  }

  apiKey(): string | undefined {
    const value = this.exchange.raw?.headers[this.tools.callers.config.identify.apiKeyHeader];
    return bareKey(value?.toString());
  }

  country(): string | undefined {
    const { raw } = this.exchange;
    const { countryHeader } = this.tools.callers.config.identify;
    const value = countryHeader && raw?.headers[countryHeader];
    return raw && value && this.tools.addresses.comesThroughProxy(raw)
      ? countryCode(value)
      : undefined;
  }

  ownKey(key: OwnKey, policy: Policy): MaybePromise<string | undefined> {
    if (isField(key)) return this.field(key, policy);
    const place = `The by function of '${policy.context.name}'`;
    return attempt(
      () => andThen(this.ask(key), idIn),
      (error) => {
        if (policy.count !== 'failures') return this.warn(place, error, 'it gives no identity');
        this.tools.warn(
          `${place} failed (${causeOf(error)}), so the request gets 400. It also runs before your guards, and must not throw there.`,
          place,
        );
        throw new UnclearCaller('The request does not say clearly whom it is for.');
      },
    );
  }

  private get userObject(): Record<string, unknown> | undefined {
    const request = this.exchange.request as UserHolder | undefined;
    // On Fastify, middleware gets only Node's request.
    return request?.user ?? (request?.raw === this.exchange.raw ? request?.raw?.user : undefined);
  }

  private idFrom(
    find: RequestFunction<unknown>,
    place: string,
    outcome: string,
  ): MaybePromise<string | undefined> {
    return attempt(
      () => andThen(this.ask(find), idIn),
      (error) => this.warn(place, error, outcome),
    );
  }

  /** Warns where the address, or not even that, has to stand in for the caller. */
  private asLastResort(
    binding: Binding,
    identity: MaybePromise<Identity | undefined>,
  ): MaybePromise<Identity | undefined> {
    if (identity instanceof Promise)
      return identity.then((known) => this.asLastResort(binding, known));
    const { entry, level } = binding;
    if (identity?.kind === 'ip' && entry.current.by.at(-1) === 'org')
      this.warnOfMissingOrg(entry.name);
    // A global policy is written for clients, and must not put all of a service's peers in one counter.
    if (identity || (level === Level.global && !this.exchange.raw)) return identity;
    const warning = `'${entry.name}' found neither an identity nor an address. Such calls share one counter.`;
    if (!isTentative(this.stage)) this.tools.warn(warning, warning);
    return Identity.UNKNOWN;
  }

  private warnOfMissingOrg(policy: string): void {
    if (!this.userObject || this.tools.callers.config.identify.org || isTentative(this.stage))
      return;
    const warning = `req.user has no orgId, so '${policy}' counts it by address. Set identify.org.`;
    this.tools.warn(warning, warning);
  }

  private field({ field }: FieldKey, { count }: Policy): string | undefined {
    const { raw } = this.exchange;
    const { body: given, query = this.unparsedQuery() } = (this.request ?? {}) as Record<
      string,
      unknown
    >;
    const body = readableBody(raw, given);
    const sent = this.input ?? body;
    const name = fieldIn([sent, query], field);
    // A name in the query may be a decoy for one in the body, where guesses are counted.
    if (name !== undefined && count !== 'failures') return name;
    if (raw && this.stage === 'handler' && isUnparsed(raw, body)) {
      const topic = `A body was not parsed before its handler, so '${field}' could not be read`;
      this.tools.warn(
        `${topic} and it got 400. If the route takes such bodies, parse them in middleware or an interceptor.`,
        topic,
      );
    } else if (!hidesFields(sent)) {
      if (name === undefined && count === 'failures') this.warnOfMissingField(field, sent);
      return name;
    }
    throw new UnclearCaller(`The field '${field}' cannot be read from a body of this kind.`);
  }

  private warnOfMissingField(field: string, sent: unknown): void {
    if (!isRecord(sent) || Object.keys(sent).length === 0) return;
    const warning = `A request has fields, but not '${field}', so its failures are not counted by name. Check by.field against what your clients send.`;
    this.tools.warn(warning, warning);
  }

  /** Node and Connect leave it to the handler. */
  private unparsedQuery(): unknown {
    const { raw, endsWithResponse } = this.exchange;
    return endsWithResponse && queryOf(raw?.url ?? '');
  }

  private costOf(binding: Binding): MaybePromise<number> {
    const cost = costIn(binding) ?? 1;
    if (typeof cost === 'number') return cost;
    const place = `The cost under '${binding.entry.name}'`;
    const { stage } = this;
    return attempt(
      () => andThen(this.ask(cost), (given) => parseCount(given, place, 0, MAX_QUOTA)),
      (error) => {
        // Such a call still counts, and the error that it gets is that of the app's guard.
        if (isTentative(stage)) return 1;
        if (stage === 'afterGuards' && this.awaitsBody)
          this.tools.warn(
            `${place} failed before the body was parsed. It is asked again after your interceptors, so allow for that, as in req.files?.length ?? 1.`,
            place,
          );
        throw error;
      },
    );
  }

  private ask(question: RequestFunction<unknown>): MaybePromise<unknown> {
    return inTime(question(this.request, this.context), this.tools.callers.config.timeoutMs);
  }

  private warn(place: string, error: unknown, outcome: string): undefined {
    if (!isTentative(this.stage))
      this.tools.warn(`${place} failed (${causeOf(error)}), so ${outcome}.`, place);
    return undefined;
  }
}
