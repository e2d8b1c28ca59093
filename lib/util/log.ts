import { causeOf } from './errors.js';

export interface Log {
  log(message: string): void;
  warn(message: string): void;
}

/** @param topic Each topic is throttled on its own. Never build one from a request: they are kept. */
export type Warn = (message: string, topic?: string) => void;

const QUIET_MS = 60_000;

/** For warnings that a request can cause. Each topic is logged at most once a minute. */
export function occasionalWarning(log: Log): Warn {
  const quietUntil = new Map<string, number>();
  return (message, topic = '') => {
    if (Date.now() < (quietUntil.get(topic) ?? 0)) return;
    quietUntil.set(topic, Date.now() + QUIET_MS);
    log.warn(message);
  };
}

/** An error handler for background work. */
export function warnOfFailure(warn: Warn, work: string): (error: unknown) => undefined {
  return (error) => void warn(`${work} failed: ${causeOf(error)}`, work);
}
