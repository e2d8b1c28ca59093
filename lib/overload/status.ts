import type { CallerInfo } from '../model/identity.js';
import type { ShedPriority } from './priority.js';

/** How this instance is coping. */
export interface OverloadStatus {
  readonly mode: 'enforce' | 'shadow';
  /** Whether requests are being shed, or in shadow mode would be. */
  readonly overloaded: boolean;
  readonly queued: number;
  /** For each priority, the wait of the oldest request in the queue. */
  readonly waitMs: Readonly<Record<ShedPriority, number>>;
  /** Requests that the app is working on, except streams, uploads and long polls. */
  readonly inFlight: number;
  /** The cap on the routes that have slowed. It is unset unless the app has shown a queue of its own. */
  readonly inFlightLimit: number | undefined;
  /** Requests shed since start-up. */
  readonly shed: Readonly<Record<ShedPriority, number>>;
}

/** This instance has shed a request, or would have. */
export interface ShedEvent {
  readonly priority: ShedPriority;
  readonly caller: CallerInfo;
  readonly waitedMs: number;
  /** True in shadow mode, where the request was served anyway. */
  readonly shadow: boolean;
}
