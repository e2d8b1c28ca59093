// How figures are written, in the terminal, the tables and the chart.
const COMPACT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const PLAIN = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });

export function number(value) {
  return (value >= 10_000 ? COMPACT : PLAIN).format(value).replace('K', 'k');
}

export function figureText({ median }, { unit }) {
  return median === undefined ? '' : number(median) + unit;
}

export function spreadText({ min, max, rounds }) {
  return min === undefined || rounds === 1 ? '' : `${number(min)} to ${number(max)}`;
}

export function cpuText({ nodeCpu, redisCpu }) {
  return nodeCpu === undefined ? '' : `${nodeCpu.toFixed(2)} + ${redisCpu.toFixed(2)} µs`;
}

export function ratioText({ ratio, best }) {
  if (best === undefined) return '';
  return ratio === undefined ? `no ratio to ${best}` : `${number(ratio)}x ${best}`;
}

export function targetText({ target, higherIsBetter, unit }) {
  if (!target) return '';
  if (target.value !== undefined) return `≤ ${number(target.value)}${unit}`;
  return `${higherIsBetter ? '≥' : '≤'} ${number(target.ratio)}x`;
}

/** 'met' or 'missed', and whether a peer is ahead, which can go with either. */
export function verdictText({ met, behind }) {
  const words = [met === true && 'met', met === false && 'missed', behind && 'behind'];
  return words.filter(Boolean).join(', ');
}
