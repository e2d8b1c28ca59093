// One guard and one interceptor serve every handler, and stand in several places of its call. The module
// tells them which through the context, so a subclass has only the context to pass on.
import type { ExecutionContext } from '@nestjs/common';
import type { EventGate } from './brokers/event-gate.js';
import type { Route, Stages } from './routes/route.js';

export const STEP = Symbol.for('nestjs-sluice:step');

export interface GuardStep {
  readonly route: Route;
  readonly events: EventGate;
  readonly place: keyof Stages;
  /** What one of the app's guards has rejected the call with. */
  readonly rejection?: unknown;
}

export interface InterceptorStep {
  readonly route: Route;
  /** Ahead of the app's interceptors, or between them and the handler. */
  readonly place: 'outer' | 'inner';
  readonly hasLateStage: boolean;
  /** Decides a call that Nest has run no guards for. */
  guard(context: ExecutionContext): unknown;
}

export type WithStep<Step> = ExecutionContext & { [STEP]?: Step };
