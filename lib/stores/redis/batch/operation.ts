import { isBuiltInRate } from '../../../algorithms/algorithm-catalog.js';
import { NO_GENERATION, type Settlement } from '../../../model/answer.js';
import type { Adjusted, Adjustment } from '../../../model/credits.js';
import { NO_RULE } from '../../../model/limit.js';
import { RateLimitStoreError } from '../../../util/errors.js';
import { ignore } from '../../../util/maybe-promise.js';
import { Check } from '../../check.js';
import type { CounterTable } from '../../counters/counter-table.js';

/** As in lua/batch.lua. A write-back is a settlement that only adds use. */
export const Action = {
  consume: 1,
  writeBack: 2,
  peek: 3,
  settle: 4,
  reset: 5,
  clear: 6,
  adjust: 7,
  tidy: 8,
  resetShort: 9,
} as const;

/** The script has a quicker way for a settlement that corrects no charge and brings no block. */
export function actionFor(
  { generation, rule, chargedAt }: Check,
  settlement: Settlement,
): Operation['action'] {
  const { cost, blockedUntil, paid, madeAt, uses, id } = settlement;
  const onlyAddsUse = generation === NO_GENERATION && cost > 0 && !blockedUntil && !paid && !id;
  const countsNow = uses?.length !== 0 && (!rule.keepMs || chargedAt === madeAt);
  return onlyAddsUse && countsNow && rule.limits.every(isBuiltInRate)
    ? Action.writeBack
    : Action.settle;
}

/** An operation's checks: its own, and one that names its idempotency key if it has one. */
export function withIdKey(check: Check, key: string | undefined, table: CounterTable): Check[] {
  if (key === undefined) return [check];
  return [check, new Check(table.mark(key, check.counter.hashSlot), NO_RULE, 0)];
}

/** The result of an operation whose reply was lost. If Redis has run it, these are its answered checks. */
export type OperationResult = readonly Check[] | 'not run' | 'unknown';

/** An operation was sent and not answered, so Redis may or may not have run it. After any other failure it has not. */
export class Unconfirmed extends RateLimitStoreError {
  /** @param result Resolves when Redis answers again. */
  constructor(
    cause: Error,
    readonly result: Promise<OperationResult>,
  ) {
    super(cause.message);
  }
}

/** Redis works, but an algorithm raised an error for this operation, and would do so again. */
export class AlgorithmFailure extends RateLimitStoreError {}

/** While a Cluster moves a hash slot, only an operation with a single key is sure to run. */
export class SlotMoving extends RateLimitStoreError {
  constructor() {
    super("the Cluster is moving this caller's hash slot");
  }
}

function rethrow(error: unknown): never {
  throw error;
}

/** One atomic operation in Redis. Only `consume` has several checks of its own. */
export class Operation<Result = unknown> {
  /** These two get what `listener` returns or throws. */
  resolve: (value: never) => void = ignore;
  reject: (error: unknown) => void = rethrow;
  failure: Error | undefined = undefined;
  isAnswered = false;
  /** Set if the operation has waited for start-up: when its timeout ends, on the clock of `Deadlines`. */
  dueAt: number | undefined = undefined;
  adjusted: Adjusted | undefined = undefined;
  /** This operation and the equal ones after it, which Redis runs as one. */
  repeats: Operation[] | undefined = undefined;
  /** The operation's batch. If that was resent, the answer may be the recorded one of an earlier run. */
  sentIn: { readonly sentAt: number; readonly isResent: boolean } | undefined = undefined;

  /**
   * @param listener Called once, with the checks answered or `failure` set.
   * @param operand The settlement or the adjustment, for the actions that need one.
   * @param charge The charge that a settlement corrects.
   */
  constructor(
    readonly action: (typeof Action)[keyof typeof Action],
    public checks: readonly Check[],
    readonly listener: (operation: Operation) => Result,
    readonly operand?: Settlement | Adjustment,
    readonly charge?: Check,
  ) {}

  /** Ends an operation that cannot be sent. The listener never runs inside the code that submits it. */
  failSoon(failure: Error): void {
    this.failure = failure;
    queueMicrotask(() => this.end());
  }

  end(): void {
    try {
      this.resolve(this.listener(this) as never);
    } catch (error) {
      this.reject(error);
    }
  }
}
