import calculateSlot from 'cluster-key-slot';
import type { Algorithm, StoreAlgorithm } from '../model/algorithm.js';
import { mistake } from '../util/errors.js';
import { Concurrent } from './concurrent.js';
import { adapted } from './custom.js';
import { FixedWindow } from './fixed-window.js';
import { SlidingLog } from './sliding-log.js';
import { SlidingWindow } from './sliding-window.js';
import { TokenBucket } from './token-bucket.js';

/** An algorithm's position, counted from 1, is its code in the stored format. Only append. */
export const BUILT_IN_ALGORITHMS = [
  SlidingLog,
  SlidingWindow,
  TokenBucket,
  FixedWindow,
  Concurrent,
];

const FIRST_CUSTOM_CODE = 16;
const CODES = 4096;
/** A limit's id is its algorithm's code times this, plus its window. */
export const WINDOWS = 2 ** 36;
export const FIRST_CUSTOM_ID = FIRST_CUSTOM_CODE * WINDOWS;

function validate(algorithm: Algorithm, place: string): void {
  const { name, lua, decide } = (algorithm ?? {}) as Partial<Algorithm>;
  if (typeof name !== 'string' || !/^[a-z][a-z\d-]{0,39}$/.test(name)) {
    throw mistake(
      `${place}.name`,
      name,
      "use lower-case letters, digits and '-', like 'my-bucket'.",
    );
  }
  if (typeof lua !== 'string') {
    throw mistake(`${place}.lua`, lua, 'give a Lua chunk that returns the twin of decide().');
  }
  if (typeof decide !== 'function') {
    throw mistake(`${place}.decide`, decide, 'implement the Algorithm interface.');
  }
}

/** The algorithms that policies can name. */
export class AlgorithmCatalog {
  private readonly codes = new Map<StoreAlgorithm, number>();

  constructor(builtIn: readonly StoreAlgorithm[], custom: readonly Algorithm[]) {
    builtIn.forEach((algorithm, index) => this.codes.set(algorithm, index + 1));
    custom.forEach((algorithm, index) => {
      const place = `algorithms[${index}]`;
      validate(algorithm, place);
      const code =
        FIRST_CUSTOM_CODE + (calculateSlot(algorithm.name) % (CODES - FIRST_CUSTOM_CODE));
      const rival = this.all.find(
        (known) => known.name === algorithm.name || this.codes.get(known) === code,
      );
      if (rival)
        throw mistake(
          `${place}.name`,
          algorithm.name,
          `it clashes with '${rival.name}'. Rename it.`,
        );
      this.codes.set(adapted(algorithm), code);
    });
  }

  get all(): StoreAlgorithm[] {
    return [...this.codes.keys()];
  }

  named(name: string): StoreAlgorithm {
    return this.all.find((algorithm) => algorithm.name === name) as StoreAlgorithm;
  }

  codeOf(algorithm: StoreAlgorithm): number {
    return this.codes.get(algorithm) as number;
  }

  isBuiltIn(name: string): boolean {
    return this.codeOf(this.named(name)) < FIRST_CUSTOM_CODE;
  }

  /** Limits with one algorithm and window share their usage, whatever their quotas. */
  limitId(algorithm: StoreAlgorithm, window: number): number {
    return this.codeOf(algorithm) * WINDOWS + window;
  }
}
