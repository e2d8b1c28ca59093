/** The value that a share of the values does not exceed. */
export function quantile(values, share) {
  const sorted = Float64Array.from(values).sort();
  return sorted[Math.max(0, Math.ceil(sorted.length * share) - 1)];
}

export function summarise(values) {
  return { median: quantile(values, 0.5), min: quantile(values, 0), max: quantile(values, 1) };
}
