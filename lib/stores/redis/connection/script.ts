import { hash } from 'node:crypto';
import { causeOf } from '../../../util/errors.js';
import { encoded } from '../batch/batch-command.js';
import type { Client } from './client.js';

export function isMissingScript(error: unknown): boolean {
  return causeOf(error).startsWith('NOSCRIPT');
}

/** A Lua script that is sent whole only when Redis does not know it. */
export class Script {
  readonly sha: string;
  /** The start of a `BatchCommand` that names the script, and of one that brings it. */
  readonly encodedDigest: string;
  readonly encodedSource: string;

  constructor(readonly source: string) {
    this.sha = hash('sha1', source);
    this.encodedDigest = encoded('evalsha', this.sha);
    this.encodedSource = encoded('eval', source);
  }

  /** @param args The keys, then the other arguments. */
  run<Reply>(client: Client, keyCount: number, args: (string | Buffer)[]): Promise<Reply> {
    return client.evalsha(this.sha, keyCount, ...args).catch((error: unknown) => {
      if (!isMissingScript(error)) throw error;
      return client.eval(this.source, keyCount, ...args);
    }) as Promise<Reply>;
  }
}
