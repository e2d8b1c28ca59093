import { AlgorithmCatalog } from '../../lib/algorithms/algorithm-catalog';
import { parseLimits } from '../../lib/policy/parse/limits';

const context = { catalog: new AlgorithmCatalog() };

/** What a policy's `limit` means, as pairs of quota and window in milliseconds. */
export function readLimit(value) {
  return parseLimits(value, 'limit', context).map(({ quota, window }) => [quota, window]);
}
