import type { AnyPolicyName } from '../../model/declared-types.js';
import type { Binding } from '../../policy/binding.js';
import { withChanges } from '../../policy/changes.js';
import { BETWEEN_LIMITS } from '../../policy/parse/limits.js';
import type {
  ConcurrencyOptions,
  PolicyMode,
  PolicyOptions,
  RateOptions,
} from '../../policy/policy-options.js';
import { listOf } from '../../util/parse-values.js';
import type { TransportName } from '../options/options.js';

/** The further options that change who is refused. */
const DETAILS = [
  'algorithm',
  'tiers',
  'plan',
  'countries',
  'cost',
  'block',
  'count',
  'perRoute',
  'skip',
  'exempt',
] as const;

type AsJson<Value> = Value extends (...args: never[]) => unknown ? '(function)' : Value;
type Details = { readonly [Name in (typeof DETAILS)[number]]?: AsJson<PolicyOptions[Name]> };

/** A policy as it stands on one route. It has a further option, such as `tiers`, only if that is set. */
export interface RoutePolicy extends Details {
  readonly name: AnyPolicyName;
  /** Such as `['user', 'ip']`, `['field:email']` or `['(function)']`. */
  readonly by: readonly string[];
  /** As they are written, or `['unlimited']`. */
  readonly limits: readonly (string | RateOptions | ConcurrencyOptions)[];
  readonly mode: PolicyMode;
  /** Set if only the `edge` option puts it there. */
  readonly edge?: true;
}

/** One way to reach a handler. */
export interface RouteInfo {
  readonly transport: TransportName;
  /** Such as `'OrdersController.create'`. */
  readonly handler: string;
  /** An HTTP method, or `query`, `mutation`, `subscription`, `field`, `message`, `event` or `grpc`. */
  readonly method: string;
  /** An HTTP path, a GraphQL field such as `'Query.orders'`, or the pattern of a message. */
  readonly path: string;
  /** Set if the route has versions that are not in its path. */
  readonly versions?: readonly string[];
  /** Set if the route has no policy of its own on purpose. */
  readonly skipped?: true;
  readonly policies: readonly RoutePolicy[];
}

/** Gives a copy in plain JSON. */
export function describePolicy({ entry, cost }: Binding, isEdge: boolean): RoutePolicy {
  const options = withChanges(entry.declared, entry.changes);
  const onRoute = { ...options, cost: cost ?? options.cost };
  const described = {
    name: entry.name,
    by: entry.current.by.map((key) => (typeof key === 'object' ? `field:${key.field}` : key)),
    limits: listOf(options.limit, BETWEEN_LIMITS),
    mode: entry.current.mode,
    edge: isEdge || undefined,
    ...Object.fromEntries(DETAILS.map((name) => [name, onRoute[name]])),
  };
  const text = JSON.stringify(described, (_name, value: unknown) =>
    typeof value === 'function' ? '(function)' : (value ?? undefined),
  );
  return JSON.parse(text);
}
