import type { IncomingMessage, ServerResponse } from 'node:http';
import { attempt, ignore } from '../core/maybe-promise.js';
import type { Claim } from '../limiter/claim.js';
import type { Engine } from '../limiter/engine.js';

/** Follows a call to its end, then frees its slots and refunds what does not count. */
export class Ending {
  /** From the first guard until the last has passed, the call would end as a failure. */
  inGuards = false;
  private running = false;
  private threw = false;
  private response: 'none' | 'open' | 'succeeded' | 'failed' | 'abandoned' = 'none';

  constructor(
    private readonly engine: Engine,
    private readonly claims: readonly Claim[],
  ) {}

  /** Whether the client has left, and the slots of its call are free already. */
  get abandoned(): boolean {
    return this.response === 'abandoned' && this.claims.some(({ rule }) => rule.holdsSlot);
  }

  /** Also concludes at once for claims that were charged after the client had left. */
  followResponse({ socket }: IncomingMessage, response: ServerResponse): void {
    if (this.response !== 'none') return this.concludeIfOver();
    this.response = 'open';
    const end = (finished: boolean): void => {
      if (this.response !== 'open') return;
      socket.off('close', onClose);
      this.response = !finished ? 'abandoned' : response.statusCode < 400 ? 'succeeded' : 'failed';
      this.concludeIfOver();
    };
    const onClose = (): void => end(false);
    if (socket.destroyed || response.writableEnded) return end(false);
    response.once('finish', () => end(true)).once('close', onClose);
    // A pipelined response that is waiting for its turn hears nothing of its connection.
    if (!response.socket) socket.setMaxListeners(0).once('close', onClose);
  }

  handlerStarted(): void {
    this.running = true;
  }

  handlerEnded(threw: boolean, clientLeft: boolean): void {
    this.running = false;
    this.threw = threw;
    if (this.response === 'none') this.response = clientLeft ? 'abandoned' : 'succeeded';
    this.concludeIfOver();
  }

  private concludeIfOver(): void {
    if (this.running || this.response === 'open') return;
    const succeeded = this.response === 'succeeded' && !this.threw && !this.inGuards;
    const { ledger, store } = this.engine;
    for (const claim of this.claims) {
      void ledger.slots.release(claim);
      const { count, resetOnSuccess } = claim.policy;
      const counts =
        count === 'all' || this.response === 'abandoned' || succeeded === (count === 'successes');
      if (counts || !claim.charged) continue;
      void attempt<unknown>(
        () => (resetOnSuccess ? store.reset(claim) : ledger.settle(claim, 0)),
        ignore,
      );
    }
  }
}
