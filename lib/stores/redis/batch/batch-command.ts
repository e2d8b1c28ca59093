// Writes a call of the decision script in Redis's protocol. ioredis takes several times as long to
// encode so many keys, and longer still when an argument is binary.
import { Buffer } from 'node:buffer';
import { hash } from 'node:crypto';
import { Command } from 'ioredis';
import { ARCHIVE, CALLERS_KEY, EXPIRIES_KEY } from '../key-layout.js';
import type { Batch } from './batch.js';

const NO_ARGUMENTS: string[] = [];
const CRLF = 0x0d0a;
/** No policy's name can produce this key. */
export const PROBE_KEY = 'probe';

/** The start of a command: EVALSHA and the digest, or EVAL and the source if Redis lacks the script. */
export type EncodedScript = Readonly<Record<'byDigest' | 'withSource', string>>;

/** A string with one character for each byte of `text` in UTF-8. */
export function asBytes(text: string): string {
  return Buffer.from(text).toString('latin1');
}

function encode(...args: string[]): string {
  return args.map((text) => `$${Buffer.byteLength(text)}\r\n${asBytes(text)}\r\n`).join('');
}

export function encodeScript(source: string): EncodedScript {
  return { byDigest: encode('evalsha', hash('sha1', source)), withSource: encode('eval', source) };
}

/** Passes for an ioredis `Command`, but skips the work of that class's constructor. */
export class BatchCommand {
  readonly name = 'evalsha';
  readonly args = NO_ARGUMENTS;
  /** A Cluster client tells commands apart by this promise. The reply goes to the callbacks. */
  readonly promise = Promise.resolve();
  isTraced = true;
  private readonly call: Buffer;

  /**
   * @param script One of the forms from `encodeScript`.
   * @param prefix The prefix of every key, from `asBytes`.
   * @param slot The hash slot, by which a Cluster client routes the command.
   */
  constructor(
    script: string,
    prefix: string,
    { counters, record, filed }: Batch,
    argument: Uint8Array,
    readonly slot: number,
    readonly resolve: (reply: unknown) => void,
    private readonly onError: (error: unknown) => void,
  ) {
    const lastKey = record?.key ?? (counters.length === 0 ? PROBE_KEY : undefined);
    const count =
      counters.length + (lastKey === undefined ? 0 : 1) + (filed ? filed.length + 2 : 0);
    let head = `*${count + 4}\r\n${script}$${count < 10 ? 1 : 2}\r\n${count}\r\n`;
    for (const { group, name } of counters)
      head += `$${prefix.length + group.prefix.length + name.length}\r\n${prefix}${group.prefix}${name}\r\n`;
    if (lastKey !== undefined)
      head += `$${prefix.length + lastKey.length}\r\n${prefix}${lastKey}\r\n`;
    if (filed) {
      for (const key of [CALLERS_KEY, EXPIRIES_KEY, ...filed.map(({ key }) => key + ARCHIVE)])
        head += `$${prefix.length + key.length}\r\n${prefix}${key}\r\n`;
    }
    head += `$${argument.length}\r\n`;

    const call = Buffer.allocUnsafe(head.length + argument.length + 2);
    call.write(head, 'latin1');
    call.set(argument, head.length);
    call.writeUInt16BE(CRLF, call.length - 2);
    this.call = call;
  }

  /** Deferred, because ioredis may reject a command while it is still being sent. */
  reject(error: unknown): void {
    queueMicrotask(() => this.onError(error));
  }

  toWritable(): Buffer {
    return this.call;
  }
}
Object.setPrototypeOf(BatchCommand.prototype, Command.prototype);
