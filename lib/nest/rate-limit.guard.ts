import {
  Inject,
  Injectable,
  Optional,
  type CanActivate,
  type ExecutionContext,
} from '@nestjs/common';
import type { Gate } from './gate.js';
import { GATE } from './tokens.js';

/**
 * Decides the policies that need no identity, ahead of the app's own guards. The module binds it.
 * Binding it by hand as well still charges once.
 */
@Injectable()
export class RateLimitGuard implements CanActivate {
  /** @internal */
  constructor(@Optional() @Inject(GATE) private readonly gate?: Gate) {}

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    return this.gate?.beforeGuards(context) ?? true;
  }
}

/** Decides the rest, as the last guard of a handler. That costs far less than an interceptor. */
@Injectable()
export class LastGuard implements CanActivate {
  constructor(@Optional() @Inject(GATE) private readonly gate?: Gate) {}

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    return this.gate?.afterGuards(context) ?? true;
  }
}
