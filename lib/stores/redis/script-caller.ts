import { Command } from 'ioredis';
import type { Client } from './client.js';
import { isMissingScript, type Script } from './script.js';

/** An EVALSHA that is encoded already. ioredis sees only the first key, which it routes by. */
class EncodedCall extends Command {
  constructor(
    sha: string,
    firstKey: string,
    private readonly encoded: Buffer,
  ) {
    super('evalsha', [sha, '1', firstKey]);
  }

  override toWritable(): Buffer {
    return this.encoded;
  }
}

/**
 * Calls the script on keys under one prefix. ioredis's own encoding measures and copies each
 * argument, which adds a seventh to what a check costs in Node.
 */
export class ScriptCaller {
  /** What stands before a key in the protocol, for each length of key. */
  private readonly leads: string[] = [];

  constructor(
    private readonly script: Script,
    private readonly prefix: string,
  ) {}

  /**
   * @param keys ASCII, as the keys of counters are.
   * @param argument One character for each byte.
   */
  call(
    client: Client,
    keys: readonly string[],
    argument: string,
    onReply: (reply: Buffer) => void,
    onError: (error: unknown) => void,
  ): void {
    const { prefix, script } = this;
    const count = String(keys.length);
    let text = `*${keys.length + 4}\r\n$7\r\nevalsha\r\n$40\r\n${script.sha}\r\n$${count.length}\r\n${count}`;
    for (const key of keys) text += (this.leads[key.length] ??= this.leadOf(key)) + key;
    text += `\r\n$${argument.length}\r\n${argument}\r\n`;
    const command = new EncodedCall(script.sha, prefix + keys[0], Buffer.from(text, 'latin1'));

    (client.sendCommand(command) as Promise<Buffer>).then(onReply, (error: unknown) => {
      if (!isMissingScript(error)) return onError(error);
      const args = [...keys.map((key) => prefix + key), Buffer.from(argument, 'latin1')];
      (client.callBuffer('eval', script.source, count, ...args) as Promise<Buffer>).then(
        onReply,
        onError,
      );
    });
  }

  private leadOf({ length }: string): string {
    const prefix = Buffer.from(this.prefix).toString('latin1');
    return `\r\n$${prefix.length + length}\r\n${prefix}`;
  }
}
