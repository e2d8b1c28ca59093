export * from './limiter/exports.js';
export { RateLimitError, RateLimitException } from './nest/refusal.js';
export {
  RateLimit,
  RateLimitDecision,
  RateLimitPriority,
  SkipRateLimit,
} from './nest/decorators.js';
export { RateLimitGuard } from './nest/rate-limit.guard.js';
export { RateLimitInterceptor } from './nest/rate-limit.interceptor.js';
export type { RateLimitAsyncOptions, RateLimitOptionsFactory } from './rate-limit.module.js';
export { RateLimitModule } from './rate-limit.module.js';
