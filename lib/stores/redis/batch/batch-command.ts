// A call of the decision script in Redis's protocol. ioredis takes several times as long to encode so many
// keys, and longer still once an argument is binary.
import { Buffer } from 'node:buffer';
import { Command } from 'ioredis';
import type { Counter } from '../../counters/counter.js';

const NO_ARGUMENTS: string[] = [];

/** A string with one character for each byte of `text` in UTF-8. */
export function asBytes(text: string): string {
  return Buffer.from(text).toString('latin1');
}

/** The arguments with which a command starts. */
export function encoded(...args: string[]): string {
  return args.map((text) => `$${Buffer.byteLength(text)}\r\n${asBytes(text)}\r\n`).join('');
}

/** What ioredis needs of a command, without the work that its own constructor does for any command. */
export class BatchCommand {
  readonly name = 'evalsha';
  readonly args = NO_ARGUMENTS;
  /** Cluster tells commands apart by this. The outcome goes to the callbacks. */
  readonly promise = Promise.resolve();
  isTraced = true;
  private readonly call: Buffer;

  /**
   * @param script The command's name and the script's digest or source, from `encoded`.
   * @param prefix What stands before each key, from `asBytes`.
   * @param lastKey That of a record or a probe.
   * @param slot Where a Cluster has to send it.
   */
  constructor(
    script: string,
    prefix: string,
    counters: readonly Counter[],
    lastKey: string | undefined,
    argument: Uint8Array,
    readonly slot: number,
    readonly resolve: (reply: unknown) => void,
    private readonly onError: (error: unknown) => void,
  ) {
    const count = counters.length + (lastKey === undefined ? 0 : 1);
    let head = `*${count + 4}\r\n${script}$${count < 10 ? 1 : 2}\r\n${count}\r\n`;
    for (const { group, name } of counters)
      head += `$${prefix.length + group.prefix.length + name.length}\r\n${prefix}${group.prefix}${name}\r\n`;
    if (lastKey !== undefined)
      head += `$${prefix.length + lastKey.length}\r\n${prefix}${lastKey}\r\n`;
    head += `$${argument.length}\r\n`;

    const call = (this.call = Buffer.allocUnsafe(head.length + argument.length + 2));
    call.write(head, 'latin1');
    call.set(argument, head.length);
    call.writeUInt16BE(0x0d0a, call.length - 2);
  }

  /** ioredis may call this while the command is being sent. */
  reject(error: unknown): void {
    queueMicrotask(() => this.onError(error));
  }

  toWritable(): Buffer {
    return this.call;
  }
}
Object.setPrototypeOf(BatchCommand.prototype, Command.prototype);
