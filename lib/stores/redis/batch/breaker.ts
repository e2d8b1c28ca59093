import { outsideRequests } from '../../../util/outside-requests.js';
import { Timeout } from '../connection/deadlines.js';

const FAILURES_TO_OPEN = 3;
const PROBE_INTERVAL_MS = 250;

/** Stops calls to a Redis that is failing, until a probe gets through. */
export class Breaker {
  /** Set while calls are stopped. */
  failure: Error | undefined;
  /** In a row. */
  failures = 0;
  private probing: Promise<void> | undefined;
  private timer: NodeJS.Timeout | undefined;
  private closed = false;

  constructor(
    private readonly sendProbe: () => Promise<unknown>,
    private readonly onChange: () => void,
  ) {}

  /** One timeout is enough, because every further one would hold up requests as long. */
  failed(error: Error): void {
    if (++this.failures >= FAILURES_TO_OPEN || error instanceof Timeout) this.trip(error);
    // A full Redis still answers refusals, so its failures may never come in a row.
    else if (!this.failure && !this.closed) void this.probe();
  }

  probe(): Promise<void> {
    clearTimeout(this.timer);
    this.timer = undefined;
    return (this.probing ??= this.sendProbe().then(
      () => {
        this.probing = undefined;
        this.recover();
      },
      (error: Error) => {
        this.probing = undefined;
        this.trip(error);
      },
    ));
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
  }

  private trip(error: Error): void {
    if (this.closed) return;
    this.failure = error;
    if (!this.probing)
      this.timer ??= outsideRequests(() =>
        setTimeout(() => void this.probe(), PROBE_INTERVAL_MS).unref(),
      );
    this.onChange();
  }

  private recover(): void {
    this.failures = 0;
    if (!this.failure || this.closed) return;
    this.failure = undefined;
    this.onChange();
  }
}
