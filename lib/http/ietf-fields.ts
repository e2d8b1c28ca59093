// The fields of draft-ietf-httpapi-ratelimit-headers-10, which are lists of RFC 9651.
import { isConcurrency, type LimitOutcome } from '../model/decision.js';

const MAX_INTEGER = 999_999_999_999_999;

export function seconds(ms: number): number {
  return Math.ceil(ms / 1000);
}

/** A client matches the two fields by name, so a name that repeats gets a number. */
export function uniqueNames(limits: readonly LimitOutcome[]): string[] {
  const names: string[] = [];
  for (const { name } of limits) {
    let unique = name;
    for (let ordinal = 2; names.includes(unique); ordinal++) unique = `${name}-${ordinal}`;
    names.push(unique);
  }
  return names;
}

/** A structured string holds only printable ASCII. The rest, quotes and backslashes are percent-encoded. */
function quoted(name: string): string {
  const encode = (text: string): string =>
    Buffer.from(text).toString('hex').toUpperCase().replace(/../g, '%$&');
  return `"${name.replace(/[^ !#-[\]-~]+/g, encode)}"`;
}

/** The draft allows only windows of whole seconds, so the quota is scaled to the rounded window. */
function policyItem(limit: LimitOutcome, name: string): string {
  if (isConcurrency(limit)) return `${quoted(name)};q=${limit.quota};qu="concurrent-requests"`;
  const window = seconds(limit.windowMs);
  const quota = Math.floor(limit.rate * ((window * 1000) / limit.windowMs));
  return `${quoted(name)};q=${Math.min(quota, MAX_INTEGER)};w=${window}`;
}

function usageItem(limit: LimitOutcome, name: string): string {
  const reset = isConcurrency(limit) ? '' : `;t=${seconds(limit.refillMs)}`;
  return `${quoted(name)};r=${limit.remaining}${reset}`;
}

/** `RateLimit-Policy` for all limits, and `RateLimit` for the tightest. */
export function ietfFields(
  limits: readonly LimitOutcome[],
  tightest: LimitOutcome,
): { policy: string; usage: string } {
  const names = uniqueNames(limits);
  return {
    policy: limits.map((limit, index) => policyItem(limit, names[index])).join(', '),
    usage: usageItem(tightest, names[limits.indexOf(tightest)]),
  };
}
