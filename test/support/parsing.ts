import { AlgorithmCatalog, BUILT_IN_ALGORITHMS } from '../../lib/algorithms/algorithm-catalog';
import { parseLimits } from '../../lib/policy/parse/limits';

const builtIn = BUILT_IN_ALGORITHMS.map((Algorithm) => new Algorithm());
const context = { catalog: new AlgorithmCatalog(builtIn, []) };

/** What a policy's `limit` means, as pairs of quota and window in milliseconds. */
export function readLimit(value) {
  return parseLimits(value, 'limit', context).map(({ quota, window }) => [quota, window]);
}
