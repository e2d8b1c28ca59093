import { Inject, Injectable, Module, type OnModuleDestroy } from '@nestjs/common';
import { EVENT_GATE } from '../tokens.js';
import type { EventGate } from './event-gate.js';

/** Lets the events that are waiting run before the app's own providers are destroyed. */
@Injectable()
export class Drain implements OnModuleDestroy {
  constructor(@Inject(EVENT_GATE) private readonly events: EventGate) {}

  onModuleDestroy(): Promise<void> {
    return this.events.close();
  }
}

/** A module of its own, since the one that starts first is destroyed last. */
@Module({ providers: [Drain] })
export class DrainModule {}
