export type { Guard as AdminGuard } from '../nest/guarded/options.js';
export { RateLimitAdminModule, type RateLimitAdminOptions } from './admin.module.js';
