/** What became of requests, from the counts of the statistics. A tone is a theme colour of Bootstrap. */
export const RESULTS = [
  {
    text: 'allowed',
    tone: 'success',
    in: (counts) => counts.allowed + counts.degraded - counts.degradedRefusals,
  },
  { text: 'refused', tone: 'danger', in: (counts) => counts.refused + counts.degradedRefusals },
  { text: 'refused in shadow', tone: 'warning', in: (counts) => counts.shadow },
  { text: 'decided without Redis', tone: 'info', in: (counts) => counts.degraded },
];

/** The results of the whole app, which has one more with the `overload` option. */
export function resultsUnder(overload) {
  const text = overload?.mode === 'shadow' ? 'shed in shadow' : 'shed';
  return overload ? [...RESULTS, { text, tone: 'primary', in: (counts) => counts.shed }] : RESULTS;
}
