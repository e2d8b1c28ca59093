// Twin of lua/arithmetic.lua.

/** Debts and waits stop growing here, so that they fit six bytes in Redis. */
export const MAX_COUNT = 1e14;
export const MAX_MS = 1e13;

/** Adds a settlement's cost to a count, within 0 and `MAX_COUNT`. */
export function corrected(count: number, cost: number): number {
  return count + cost > MAX_COUNT ? count : Math.max(0, count + cost);
}

/** Quotient and remainder of a * b / divisor, exact although a * b may pass 2^53. */
export function mulDiv(a: number, b: number, divisor: number): [number, number] {
  const product = a * b;
  if (product < 2 ** 53) {
    const quotient = Math.floor(product / divisor);
    return [quotient, product - quotient * divisor];
  }
  const exact = BigInt(a) * BigInt(b);
  return [Number(exact / BigInt(divisor)), Number(exact % BigInt(divisor))];
}

/** Rounds `at` down to a multiple of `length`. It avoids `%`, which is slow on large numbers in V8. */
export function alignDown(at: number, length: number): number {
  return Math.floor(at / length) * length;
}
