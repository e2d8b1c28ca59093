// What the package's root and nestjs-sluice/core both export.
export type { ApiKeyAccount, Caller, CallerFacts, IdentifyOptions } from '../callers/caller.js';
export type { Algorithm, AlgorithmStep, LimitParameters, Taken } from '../model/algorithm.js';
export type { Decision, LimitOutcome, RefusalReason } from '../model/decision.js';
export { RateLimitConfigError, RateLimitStoreError } from '../util/errors.js';
export type { StoreFault, StoreStatus } from '../model/fleet.js';
export type { CallerInfo, Customer } from '../model/identity.js';
export type { OutageMode } from '../model/limit.js';
export {
  RateLimitEvents,
  type PolicyChangedEvent,
  type RefusedEvent,
} from './streams/rate-limit-events.js';
export { RateLimitHealthIndicator } from './api/rate-limit-health.js';
export {
  RateLimitPolicies,
  type HistoryQuery,
  type OverrideInfo,
  type OverrideOptions,
  type PolicyInfo,
} from './api/rate-limit-policies.js';
export { RateLimitStats, type StatsSnapshot, type TierOption } from './api/rate-limit-stats.js';
export type { Suggestion, WhatIf } from './api/what-if.js';
export type { AcquireOptions, ChargeOptions, ConsumeOptions } from './api/arguments.js';
export type { GrantOptions, RevokeOptions } from './api/credits.js';
export type { PastUsage, ReportedUsage, UsageQuery } from './api/past-usage.js';
export { RateLimiter } from './api/rate-limiter.js';
export type { ResetOptions } from './api/reset.js';
export type { RouteInfo, RoutePolicy } from './api/route-info.js';
export type { Usage } from './api/usage.js';
export type { PolicyName, RateLimitTypes } from '../model/declared-types.js';
export type { ChangeOptions, HistoryEntry } from '../policy/history.js';
export type { RateLimitOptions } from './options/options.js';
export type {
  KnownCaller,
  LimitOptions,
  PlanOptions,
  PolicyChanges,
  PolicyOptions,
  RequestOutcome,
} from '../policy/policy-options.js';
export type { RedisConnectionOptions } from '../stores/redis/connection/client.js';
export type { NearLimitEvent, TopCaller, TopCallers } from '../telemetry/report.js';
export type { OverloadOptions } from '../overload/overload-options.js';
export type { Priority } from '../overload/priority.js';
export type { OverloadStatus, ShedEvent } from '../overload/status.js';
