/** Stacks limiters as middleware and guards do: one after another, until one refuses. */
export function inSeries(limiters) {
  const [first] = limiters;
  if (limiters.length === 1) return first;
  return {
    ...first,
    async consume(text) {
      let answer;
      for (const limiter of limiters) {
        answer = await limiter.consume(text);
        if (!limiter.allowed(answer)) break;
      }
      return answer;
    },
  };
}
