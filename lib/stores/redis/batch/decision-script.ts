import type { AlgorithmCatalog } from '../../../algorithms/algorithm-catalog.js';
import { LUA } from '../../../generated/lua.js';

function valueOf(chunk: string): string {
  return `(function()\n${chunk}\nend)()`;
}

function withArithmetic(chunk: string): string {
  return /\b(mul_div|corrected)\(/.test(chunk) ? `${LUA.arithmetic}\n${chunk}` : chunk;
}

/** Declares `algorithm(code)`, which builds one algorithm. */
function algorithmLoader(catalog: AlgorithmCatalog): string {
  const branches = catalog.all.map((algorithm) => {
    const { name, lua } = algorithm;
    const chunk = catalog.isBuiltIn(name)
      ? withArithmetic(lua)
      : `return ${valueOf(LUA.custom)}(${valueOf(lua)})`;
    return `if code == ${catalog.codeOf(algorithm)} then\n${chunk}\nend`;
  });
  return `local function algorithm(code)\n${branches.join('\n')}\nend`;
}

const CREDITS_LOADER = `local loaded_credits
local function load_credits()
  loaded_credits = loaded_credits or ${valueOf(LUA.credits)}
  return loaded_credits
end`;

/**
 * Redis builds a script's functions anew on every call, so a call builds only the parts that its batch
 * needs. It is still one script: a second could be missing from Redis's cache, and then run out of order.
 */
export function decisionScript(catalog: AlgorithmCatalog): string {
  const driver = [
    LUA.arithmetic,
    LUA['carry-over'],
    LUA.arrange,
    LUA.counter,
    LUA['credit-storage'],
    LUA.driver,
  ];
  return [
    LUA.format,
    LUA.batch,
    algorithmLoader(catalog),
    LUA.rules,
    CREDITS_LOADER,
    LUA.apply,
    LUA.read,
    LUA['fast-path'],
    `if operation_at < checks_end then\n${driver.join('\n')}\nend`,
    LUA.write,
  ].join('\n');
}
