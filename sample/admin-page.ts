import type { DynamicModule } from '@nestjs/common';
import { RateLimitAdminModule } from 'nestjs-sluice/admin';
import { ADMIN_PATH, ADMIN_TOKEN, AdminTokenGuard } from './admin-token.guard.js';

export function adminPage(): DynamicModule {
  // The token is printed for whoever started the sample. A real app names its signed-in user.
  const author = (): string => process.env.USER || 'admin';
  return RateLimitAdminModule.forRoot({ guard: AdminTokenGuard, path: ADMIN_PATH, author });
}

export function adminLink(url: string): string {
  return `${url}/${ADMIN_PATH}?token=${ADMIN_TOKEN}`;
}
