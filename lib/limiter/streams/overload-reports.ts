import type { ShedderObserver } from '../../overload/shedder.js';
import { occasionalWarning, type Log } from '../../util/log.js';
import type { EventStreams } from './rate-limit-events.js';

/** Tells the log and the event streams of an overload. */
export function overloadReports(events: EventStreams, log: Log): ShedderObserver {
  const warn = occasionalWarning(log);
  return {
    shed: (describe) => events.shed.emitIfObserved(describe),
    overloadChanged(status): void {
      events.overload.emit(status);
      if (!status.overloaded) return;
      const what = status.inFlightLimit ? 'the work in flight' : 'the event loop';
      const outcome = status.mode === 'shadow' ? 'would be' : 'are being';
      warn(`Overloaded: requests have had to wait for ${what}, and some ${outcome} shed.`);
    },
  };
}
