import type { IncomingMessage, ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import {
  bindingOutcome,
  bindsMore,
  type Decision,
  type LimitOutcome,
} from '../../core/decision.js';
import type { HeaderStyle } from '../module-options.js';
import { rawResponse, type PlatformResponse } from '../transports/transport.js';

const WRITER = Symbol.for('nestjs-sluice:headers');
const NONE: readonly LimitOutcome[] = [];
const EXPOSE = 'Access-Control-Expose-Headers';

export function seconds(ms: number): number {
  return Math.ceil(ms / 1000);
}

/** The names of the quota headers that these styles write. */
export function headerNames(styles: readonly HeaderStyle[]): string[] {
  return styles.flatMap((style) =>
    style === 'draft-10'
      ? ['RateLimit', 'RateLimit-Policy']
      : ['X-RateLimit-Limit', 'X-RateLimit-Remaining', 'X-RateLimit-Reset'],
  );
}

/** A string of RFC 9651 holds printable ASCII, with quotes and backslashes escaped. */
function quotedName({ name }: LimitOutcome): string {
  return `"${name.replace(/[^ !#-[\]-~]+/g, (text) => Buffer.from(text).toString('hex').toUpperCase().replace(/../g, '%$&'))}"`;
}

function policyItem(limit: LimitOutcome): string {
  const span = limit.windowMs === 0 ? 'qu="concurrent-requests"' : `w=${seconds(limit.windowMs)}`;
  return `${quotedName(limit)};q=${limit.quota};${span}`;
}

function usageItem(limit: LimitOutcome): string {
  // The draft wants Retry-After to be no earlier than t.
  const refuses = limit.retryAfterMs > 0 && limit.retryAfterMs < Infinity;
  const reset =
    limit.windowMs === 0 ? '' : `;t=${seconds(refuses ? limit.retryAfterMs : limit.resetMs)}`;
  return `${quotedName(limit)};r=${limit.remaining}${reset}`;
}

function sameLimit(a: LimitOutcome, b: LimitOutcome): boolean {
  return a.policy === b.policy && a.name === b.name;
}

/** Lets a page on another origin read our headers, if the app's CORS lets it read the answer. */
function exposeToBrowsers(response: ServerResponse, styles: readonly HeaderStyle[]): void {
  onHeaders(response, () => {
    if (!response.hasHeader('Access-Control-Allow-Origin')) return;
    response.setHeader(
      EXPOSE,
      [response.getHeader(EXPOSE) ?? [], 'Retry-After', headerNames(styles)].flat().join(', '),
    );
  });
}

/** The one writer of a response's quota headers, shared by all the decisions behind it. */
export class QuotaHeaders {
  private shown = NONE;
  private retryAfterMs = 0;

  private constructor(
    private readonly response: PlatformResponse,
    private readonly styles: readonly HeaderStyle[],
  ) {}

  static of(
    request: IncomingMessage,
    response: PlatformResponse,
    styles: readonly HeaderStyle[],
  ): QuotaHeaders {
    const holder = request as { [WRITER]?: QuotaHeaders };
    if (!holder[WRITER] && request.headers.origin !== undefined)
      exposeToBrowsers(rawResponse(response), styles);
    return (holder[WRITER] ??= new QuotaHeaders(response, styles));
  }

  /** @param replaced The limits of an earlier state of the same decision. */
  show({ limits, retryAfterMs }: Decision, replaced = NONE): void {
    if (rawResponse(this.response).headersSent) return;
    if (retryAfterMs > this.retryAfterMs && retryAfterMs < Infinity) {
      this.retryAfterMs = retryAfterMs;
      this.set('Retry-After', seconds(retryAfterMs));
    }
    this.shown =
      this.shown === NONE || this.shown === replaced ? limits : this.merged(limits, replaced);
    const binding = bindingOutcome(this.shown);
    if (!binding) return;
    for (const style of this.styles) {
      if (style === 'draft-10') {
        this.set('RateLimit-Policy', this.shown.map(policyItem).join(', '));
        this.set('RateLimit', usageItem(binding));
      } else {
        this.set('X-RateLimit-Limit', binding.quota);
        this.set('X-RateLimit-Remaining', binding.remaining);
        this.set(
          'X-RateLimit-Reset',
          seconds(style === 'x-ratelimit' ? binding.resetMs : binding.resetAt),
        );
      }
    }
  }

  /** The fields of a GraphQL request each bring limits. Of one limit, the tightest state is shown. */
  private merged(
    limits: readonly LimitOutcome[],
    replaced: readonly LimitOutcome[],
  ): LimitOutcome[] {
    const merged = this.shown.filter((limit) => !replaced.includes(limit));
    for (const limit of limits) {
      const index = merged.findIndex((other) => sameLimit(limit, other));
      if (index < 0) merged.push(limit);
      else if (bindsMore(limit, merged[index])) merged[index] = limit;
    }
    return merged;
  }

  private set(name: string, value: string | number): void {
    const { response } = this;
    if (response.raw) response.header?.(name, String(value));
    else rawResponse(response).setHeader(name, String(value));
  }
}
