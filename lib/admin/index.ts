export type { Guard as AdminGuard } from '../nest/protected-api/options.js';
export { RateLimitAdminModule, type RateLimitAdminOptions } from './admin.module.js';
