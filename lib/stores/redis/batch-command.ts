import { Buffer } from 'node:buffer';
import { Command } from 'ioredis';
import type { Counter } from '../table/counter.js';

const DOLLAR = 36;
const CARRIAGE_RETURN = 13;
const LINE_FEED = 10;
/** What the protocol adds to an argument, at most. */
const FRAMING = 12;

/** A string with one character for each byte of `text` in UTF-8. */
export function asBytes(text: string): string {
  return Buffer.from(text).toString('latin1');
}

/** The arguments with which a command starts, in Redis's protocol. */
export function encoded(...args: string[]): string {
  return args.map((text) => `$${Buffer.byteLength(text)}\r\n${asBytes(text)}\r\n`).join('');
}

// Each of these writes at `at`, and gives the position after what it has written.

function bytes(target: Buffer, text: string, at: number): number {
  for (let index = 0; index < text.length; index++) target[at++] = text.charCodeAt(index);
  return at;
}

function lineEnd(target: Buffer, at: number): number {
  target[at] = CARRIAGE_RETURN;
  target[at + 1] = LINE_FEED;
  return at + 2;
}

function lengthOf(target: Buffer, length: number, at: number): number {
  target[at] = DOLLAR;
  return lineEnd(target, bytes(target, `${length}`, at + 1));
}

/** The keys of one batch. */
export interface BatchKeys {
  /** What stands before each of them, from `asBytes`. */
  readonly prefix: string;
  readonly counters: readonly Counter[];
  /** That of a record or a probe. */
  readonly last: string | undefined;
}

/**
 * A call of the decision script, which encodes itself. ioredis takes several times as long over so many
 * keys, and longer still once an argument is binary.
 */
export class BatchCommand extends Command {
  private readonly encoded: Buffer;

  /**
   * @param script The command's name and the script's digest or source, encoded.
   * @param hashSlot Where a Cluster has to send it.
   */
  constructor(
    script: string,
    private readonly hashSlot: number,
    { prefix, counters, last }: BatchKeys,
    argument: Uint8Array,
  ) {
    super('evalsha');
    const keyCount = counters.length + (last === undefined ? 0 : 1);
    const head = `*${keyCount + 4}\r\n${script}$${`${keyCount}`.length}\r\n${keyCount}\r\n`;
    let size = head.length + (last?.length ?? 0) + argument.length;
    for (const { group, name } of counters) size += group.prefix.length + name.length;
    const target = Buffer.allocUnsafe(size + (keyCount + 1) * (prefix.length + FRAMING));

    let at = target.write(head, 'latin1');
    for (const { group, name } of counters) {
      at = lengthOf(target, prefix.length + group.prefix.length + name.length, at);
      at = bytes(target, name, bytes(target, group.prefix, bytes(target, prefix, at)));
      at = lineEnd(target, at);
    }
    if (last !== undefined) {
      at = lengthOf(target, prefix.length + last.length, at);
      at = lineEnd(target, bytes(target, last, bytes(target, prefix, at)));
    }
    at = lengthOf(target, argument.length, at);
    target.set(argument, at);
    this.encoded = target.subarray(0, lineEnd(target, at + argument.length));
  }

  override getSlot(): number {
    return this.hashSlot;
  }

  override toWritable(): Buffer {
    return this.encoded;
  }
}
