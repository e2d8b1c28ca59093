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

/** The books rely on the credits, and the credits load the books when they need them. */
const ACCOUNT_LOADERS = `local books, credits, load_credits
local function load_books()
  books = books or load_credits() and ${valueOf([LUA.account, LUA.usage, LUA.filing, LUA.books].join('\n'))}
  return books
end
function load_credits()
  credits = credits or ${valueOf(`${LUA.credits}\n${LUA['quick-account']}`)}
  return credits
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
    LUA.blocks,
    LUA.counter,
    LUA.debt,
    LUA['with-account'],
    LUA.driver,
  ];
  return [
    LUA.format,
    LUA.batch,
    algorithmLoader(catalog),
    LUA.rules,
    LUA.read,
    ACCOUNT_LOADERS,
    LUA.apply,
    LUA['fast-path'],
    `if operation_at < checks_end then\n${driver.join('\n')}\nend`,
    LUA.write,
  ].join('\n');
}
