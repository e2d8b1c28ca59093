import { outsideRequests } from '../../../util/outside-requests.js';

const FIRST_PAUSE_MS = 20;
const MAX_PAUSE_MS = 30_000;

/**
 * Pauses the write-back of a policy for longer each time that it fails. Redis may refuse one policy's
 * keys for good, and each try would take other policies' checks down with it.
 */
export class Backoff {
  private readonly failures = new Map<string, number>();
  private readonly paused = new Set<string>();

  constructor(private readonly onResume: () => void) {}

  isPaused(policy: string): boolean {
    return this.paused.has(policy);
  }

  succeeded(policy: string): void {
    this.failures.delete(policy);
  }

  failed(policy: string): void {
    if (this.paused.has(policy)) return;
    const failures = this.failures.get(policy) ?? 0;
    this.failures.set(policy, failures + 1);
    this.paused.add(policy);
    // The random part parts a policy from one whose batch it happened to share.
    const pauseMs = Math.min(MAX_PAUSE_MS, FIRST_PAUSE_MS * 2 ** failures) * (1 + Math.random());
    const resume = (): void => {
      this.paused.delete(policy);
      this.onResume();
    };
    outsideRequests(() => setTimeout(resume, pauseMs).unref());
  }

  resumeAll(): void {
    this.paused.clear();
  }
}
