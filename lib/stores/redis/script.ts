import { hash } from 'node:crypto';
import type { Algorithm } from '../../core/algorithm.js';
import { causeOf } from '../../core/errors.js';
import { LUA } from '../../generated/lua.js';
import type { Client } from './connection.js';

/** A Lua script that is sent whole only when Redis does not know it. */
export class Script {
  private readonly sha: string;

  constructor(private readonly source: string) {
    this.sha = hash('sha1', source);
  }

  /** @param args The keys, then the other arguments. */
  run<Reply>(
    client: Client,
    keyCount: number,
    args: string[],
    as: 'Buffer' | '' = '',
  ): Promise<Reply> {
    return client[`evalsha${as}` as 'evalsha'](this.sha, keyCount, ...args).catch(
      (error: unknown) => {
        if (!causeOf(error).startsWith('NOSCRIPT')) throw error;
        return client[`eval${as}` as 'eval'](this.source, keyCount, ...args);
      },
    ) as Promise<Reply>;
  }
}

/** The driver with every algorithm. A call builds only the algorithms that its batch names. */
export function decisionScript(algorithms: readonly Algorithm[]): Script {
  const branches = algorithms.map(({ name, lua }) => `if name == '${name}' then\n${lua}\nend`);
  const loader = `local function algorithm(name)\n${branches.join('\n')}\nend`;
  return new Script([LUA.arithmetic, LUA.preamble, loader, LUA.counter, LUA.driver].join('\n'));
}
