import { OutgoingMessage, validateHeaderValue, type ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import { isTighter, tightestOutcome, type Decision, type LimitOutcome } from '../model/decision.js';
import { causeOf } from '../util/errors.js';
import type { Warn } from '../util/log.js';
import { parseRecord } from '../util/parse-values.js';
import { propertyOf, type Exchange } from './exchange.js';
import { ietfFields, seconds } from './ietf-fields.js';

/** `X-RateLimit-*` with the reset in seconds from now, the same as an epoch time, or the IETF fields. */
export type HeaderStyle = 'x-ratelimit' | 'x-ratelimit-epoch' | 'draft-10' | OwnHeaders;

/** Headers of the app's own. One whose value is `undefined` or `null` is left out. */
export type OwnHeaders = (
  decision: Decision,
) => Readonly<Record<string, string | number | boolean | null | undefined>> | undefined;

const NONE: readonly LimitOutcome[] = [];
const EXPOSE = 'Access-Control-Expose-Headers';
const RETRY_AFTER = 'Retry-After';
const LIMIT = 'X-RateLimit-Limit';
const REMAINING = 'X-RateLimit-Remaining';
const RESET = 'X-RateLimit-Reset';
const USUAL_NAMES = [LIMIT, REMAINING, RESET];
/** For Fastify, which writes all names in lower case. Node sets such headers much faster. */
const LOWER_CASE_NAMES = ['x-ratelimit-limit', 'x-ratelimit-remaining', 'x-ratelimit-reset'];
const IETF_USAGE = 'RateLimit';
const IETF_POLICY = 'RateLimit-Policy';

/** The names of the quota headers that the built-in ones among these styles write. */
export function headerNames(styles: readonly HeaderStyle[]): string[] {
  return styles
    .filter((style) => typeof style === 'string')
    .flatMap((style) => (style === 'draft-10' ? [IETF_USAGE, IETF_POLICY] : USUAL_NAMES));
}

function sameLimit(a: LimitOutcome, b: LimitOutcome): boolean {
  return a.policy === b.policy && a.name === b.name && a.windowMs === b.windowMs;
}

/** Lets a cross-origin page read our headers, if the app's CORS lets it read the response. */
function exposeToBrowsers(response: ServerResponse, names: () => string[]): void {
  onHeaders(response, () => {
    if (!response.hasHeader('Access-Control-Allow-Origin')) return;
    response.setHeader(
      EXPOSE,
      [response.getHeader(EXPOSE) ?? [], RETRY_AFTER, names()].flat().join(', '),
    );
  });
}

/** The one writer of a response's quota headers, shared by all the decisions behind it. */
export class QuotaHeaders {
  private readonly set: (name: string, value: string) => void;
  /** Whether a platform has wrapped Node's request in one of its own, as Fastify does. */
  private readonly isWrapped: boolean;
  private shown = NONE;
  private retryAfterMs = 0;
  private ownNames: Set<string> | undefined = undefined;

  constructor(
    { request, raw: rawRequest }: Partial<Exchange>,
    private readonly raw: ServerResponse,
    private readonly styles: readonly HeaderStyle[],
    private readonly warn: Warn,
  ) {
    const isWrapped = request !== rawRequest;
    this.isWrapped = isWrapped;
    this.set = (isWrapped ? raw.setHeader : propertyOf(raw, 'setHeader')).bind(raw);
    const headers =
      isWrapped || !rawRequest ? rawRequest?.headers : propertyOf(rawRequest, 'headers');
    if (headers?.origin !== undefined)
      exposeToBrowsers(raw, () => [...headerNames(styles), ...(this.ownNames ?? [])]);
  }

  /** The headers of one decision, in lower case, for a response that somebody else sends. */
  static listFor(
    decision: Decision,
    styles: readonly HeaderStyle[],
    warn: Warn,
  ): Record<string, string> {
    const response = new OutgoingMessage() as ServerResponse;
    if (!decision.allowed) response.setHeader('Cache-Control', 'no-store');
    new QuotaHeaders({}, response, styles, warn).show(decision);
    return { ...response.getHeaders() } as Record<string, string>;
  }

  /** @param replaced The limits of an earlier state of the same decision. */
  show(decision: Decision, replaced = NONE): void {
    const { limits, retryAfterMs } = decision;
    if (this.isWrapped ? this.raw.headersSent : propertyOf(this.raw, 'headersSent')) return;
    if (retryAfterMs > this.retryAfterMs && retryAfterMs < Infinity) {
      this.retryAfterMs = retryAfterMs;
      this.set(RETRY_AFTER, `${seconds(retryAfterMs)}`);
    }
    this.shown =
      this.shown === NONE || this.shown === replaced ? limits : this.merged(limits, replaced);
    const tightest = tightestOutcome(this.shown);
    if (!tightest) return;
    for (const style of this.styles) {
      if (typeof style === 'function') {
        if (limits.includes(tightest)) this.showOwn(style, decision);
      } else if (style === 'draft-10') {
        const { policy, usage } = ietfFields(this.shown, tightest);
        this.set(IETF_POLICY, policy);
        this.set(IETF_USAGE, usage);
      } else {
        const names = this.isWrapped ? LOWER_CASE_NAMES : USUAL_NAMES;
        const resetMs = style === 'x-ratelimit' ? tightest.resetMs : tightest.resetAt;
        this.set(names[0], `${tightest.quota}`);
        this.set(names[1], `${tightest.remaining}`);
        this.set(names[2], `${Math.ceil(resetMs / 1000)}`);
      }
    }
  }

  /** The request has been charged by now, so an error in the app's function must not fail it. */
  private showOwn(make: OwnHeaders, decision: Decision): void {
    try {
      const headers = Object.entries(parseRecord(make(decision) ?? {}, 'Its answer'));
      for (const [name, value] of headers) {
        if (value === undefined || value === null) continue;
        // An HTTP/2 response checks the name, but sends any value.
        validateHeaderValue(name, String(value));
        this.set(name, String(value));
        (this.ownNames ??= new Set()).add(name);
      }
    } catch (error) {
      this.warn(
        `The headers function failed (${causeOf(error)}), so its headers are left out.`,
        'headers',
      );
    }
  }

  /** Each field of a GraphQL request adds its limits. Where two share one, the tighter state is kept. */
  private merged(
    limits: readonly LimitOutcome[],
    replaced: readonly LimitOutcome[],
  ): LimitOutcome[] {
    const merged = this.shown.filter((limit) => !replaced.includes(limit));
    for (const limit of limits) {
      const index = merged.findIndex((other) => sameLimit(limit, other));
      if (index < 0) merged.push(limit);
      else if (isTighter(limit, merged[index])) merged[index] = limit;
    }
    return merged;
  }
}
