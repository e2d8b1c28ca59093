export * from './limiter/exports.js';
export { RateLimitError, RateLimitException } from './nest/refusal.js';
export { RateLimit, RateLimitDecision, SkipRateLimit } from './nest/decorators.js';
export type { RateLimitAsyncOptions, RateLimitOptionsFactory } from './nest/async-options.js';
export { RateLimitGuard } from './nest/rate-limit.guard.js';
export { RateLimitInterceptor } from './nest/rate-limit.interceptor.js';
export { RateLimitPriority } from './nest/routes/priorities.js';
export { RateLimitModule } from './rate-limit.module.js';
