import {
  Catch,
  Inject,
  Injectable,
  Optional,
  type ExceptionFilter,
  type OnModuleInit,
} from '@nestjs/common';
import { RateLimitConfigError } from '../../util/errors.js';
import { ENGINE } from '../tokens.js';

export class NeverThrown {}

/**
 * Stops the start-up of an app that uses `@RateLimit()` without the module. The decorator binds it
 * as a filter that catches nothing, so Nest builds it but no request ever runs it.
 */
@Injectable()
@Catch(NeverThrown)
export class ModuleCheck implements ExceptionFilter, OnModuleInit {
  constructor(@Optional() @Inject(ENGINE) private readonly engine?: unknown) {}

  onModuleInit(): void {
    if (this.engine) return;
    throw new RateLimitConfigError(
      "@RateLimit() is in use but would never take effect. Add RateLimitModule.forRoot() to the root module's imports.",
    );
  }

  catch(): void {}
}
