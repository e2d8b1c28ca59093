// Binds policies to requests, and checks that each can work there, now and after a live change.
import type { IdentifyConfig } from '../../callers/identify-config.js';
import { MAX_CHECKS_PER_REQUEST, requireLightEnough } from '../../model/limit.js';
import { bind, Level, type Binding } from '../../policy/binding.js';
import { isField, type Cost } from '../../policy/parse/policy-fields.js';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import type { PolicyRegistry } from '../../policy/policy-registry.js';
import type { Policy } from '../../policy/policy.js';
import { mistake, RateLimitConfigError } from '../../util/errors.js';
import { listOf } from '../../util/parse-values.js';
import type { Config } from './config.js';

/** Rejects `by: 'apiKey'` without `verify`. */
export function requireVerifiedKeys({ by, context }: Policy, { apiKey }: IdentifyConfig): void {
  if (apiKey.verify !== undefined || !by.includes('apiKey')) return;
  const fix =
    'each made-up key would get a quota of its own. Add one of these to the module options:\n' +
    '  identify: { apiKey: { verify: (key) => accounts.byKey(key) } }  // look each key up\n' +
    '  identify: { apiKey: { verify: false } }  // unknown keys are rejected before the limiter runs';
  throw mistake(`${context.place}.by`, 'apiKey', fix);
}

function requireCountry(entry: PolicyEntry, { country }: IdentifyConfig): void {
  entry.require(({ by, hasCountries }) => {
    if (country || !(hasCountries || by.includes('country'))) return;
    throw new RateLimitConfigError(
      `${entry.context.place} goes by country, but nothing tells a request's country. Set identify.country to { header }, { mmdb } or a function.`,
    );
  });
}

/** Throws if one script call could not decide these policies together. `where` is such as `' in edge'`. */
export function requireFit(entries: readonly PolicyEntry[], where = ''): void {
  if (entries.length > MAX_CHECKS_PER_REQUEST) {
    const fix = `use at most ${MAX_CHECKS_PER_REQUEST}, the global ones included.`;
    throw mistake(`The number of policies${where}`, entries.length, fix);
  }
  const policies = entries.map(({ current }) => current);
  requireLightEnough(policies, `The policies${where}`);
}

export function bindToRequests(entry: PolicyEntry, identify: IdentifyConfig): void {
  entry.limitsRequests = true;
  requireCountry(entry, identify);
}

function requireEdgeFit(entry: PolicyEntry, { org, apiKey }: IdentifyConfig): void {
  const { by, perRoute } = entry.current;
  const tooEarly = (field: string, value: unknown, fix: string): Error =>
    mistake(`${entry.context.place}.${field}`, value, `an edge policy runs before ${fix}`);
  const user = by.find((key) => key === 'user' || (key === 'org' && !org && !apiKey.verify));
  const field = by.find(isField);
  if (user) throw tooEarly('by', user, 'authentication. Move it to global.');
  if (field)
    throw tooEarly('by', field, 'the body is read. Put it on the handler with @RateLimit().');
  if (perRoute) throw tooEarly('perRoute', perRoute, 'routing. Move it to global.');
}

/** The policies that the `edge` or the `global` option names. */
export function bindOption(
  option: 'edge' | 'global',
  registry: PolicyRegistry,
  config: Config,
): Binding[] {
  const entries = [...new Set(config[option])].map((name) => {
    const entry = registry.get(name, `A name in ${option}`);
    bindToRequests(entry, config.identify);
    if (option === 'edge') requireEdgeFit(entry, config.identify);
    return entry;
  });
  if (option === 'edge') requireFit(entries, ' in edge');
  return entries.map((entry) => bind(entry, Level[option]));
}

/** The policies that a middleware or a proxy names for its requests. */
export function bindNamed(
  { registry, config }: { registry: PolicyRegistry; config: Config },
  policies: string | readonly string[],
  cost?: Cost,
): Binding[] {
  const names = [...new Set(listOf(policies, /,/))];
  const bindings = names.map((name) => {
    if (typeof name !== 'string')
      throw mistake('The policy', name, 'put it in the policies option, and give its name.');
    const entry = registry.get(name);
    requireCountry(entry, config.identify);
    return bind(entry, Level.method, cost);
  });
  requireFit([...new Set([...config.global, ...names])].map((name) => registry.get(name)));
  return bindings;
}
