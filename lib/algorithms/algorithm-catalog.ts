import calculateSlot from 'cluster-key-slot';
import type { Algorithm, StoreAlgorithm } from '../model/algorithm.js';
import type { Limit } from '../model/limit.js';
import { mistake } from '../util/errors.js';
import { concurrent } from './concurrent.js';
import { adapted } from './custom.js';
import { fixedWindow } from './fixed-window.js';
import { slidingLog } from './sliding-log.js';
import { slidingWindow } from './sliding-window.js';
import { tokenBucket } from './token-bucket.js';

/** An algorithm's position, counted from 1, is its code in the stored format. Only append. */
const BUILT_IN = [slidingLog, slidingWindow, tokenBucket, fixedWindow, concurrent];
const FIRST_CUSTOM_CODE = 16;
const CUSTOM_CODES = 4096 - FIRST_CUSTOM_CODE;
/** A limit's id is its algorithm's code times this, plus its window. */
export const WINDOWS = 2 ** 36;
export const FIRST_CUSTOM_ID = FIRST_CUSTOM_CODE * WINDOWS;
const NAME = /^[a-z][a-z\d-]{0,39}$/;

/** Such a limit's usage can be described by a time and a total, which `sync` and write-back rely on. */
export function isBuiltInRate({ concurrent, id }: Limit): boolean {
  return !concurrent && id < FIRST_CUSTOM_ID;
}

function validate(algorithm: Algorithm, place: string): void {
  const { name, lua, decide } = (algorithm ?? {}) as Partial<Algorithm>;
  if (typeof name !== 'string' || !NAME.test(name)) {
    const fix = "use lower-case letters, digits and '-', like 'my-bucket'.";
    throw mistake(`${place}.name`, name, fix);
  }
  if (typeof lua !== 'string') {
    throw mistake(`${place}.lua`, lua, 'give a Lua chunk that returns the twin of decide().');
  }
  if (typeof decide !== 'function') {
    throw mistake(`${place}.decide`, decide, 'implement the Algorithm interface.');
  }
}

/** The algorithms that policies can name: the built-in ones and the app's own. */
export class AlgorithmCatalog {
  private readonly codes = new Map(BUILT_IN.map((algorithm, index) => [algorithm, index + 1]));

  constructor(custom: readonly Algorithm[] = []) {
    custom.forEach((algorithm, index) => {
      const place = `algorithms[${index}]`;
      validate(algorithm, place);
      const { name } = algorithm;
      const code = FIRST_CUSTOM_CODE + (calculateSlot(name) % CUSTOM_CODES);
      const rival = this.all.find((known) => known.name === name || this.codeOf(known) === code);
      if (rival)
        throw mistake(`${place}.name`, name, `it clashes with '${rival.name}'. Rename it.`);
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
