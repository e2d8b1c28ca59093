import {
  applyDecorators,
  Controller,
  SetMetadata,
  UseGuards,
  VERSION_NEUTRAL,
} from '@nestjs/common';
import { SkipRateLimit } from '../decorators.js';
import type { GuardedConfig } from './options.js';

/**
 * Decorates the controller of the admin page or the gateway. Nest keeps paths and guards on the
 * class, so each `forRoot` has to make a class of its own.
 */
export function GuardedController({ path, guards }: GuardedConfig): ClassDecorator {
  return applyDecorators(
    SetMetadata('swagger/apiExcludeController', [true]),
    SkipRateLimit(),
    UseGuards(...guards),
    Controller({ path, version: VERSION_NEUTRAL }),
  );
}
