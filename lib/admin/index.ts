export { RateLimitAdminModule } from './admin.module.js';
export type { AdminGuard, RateLimitAdminOptions } from './admin-options.js';
