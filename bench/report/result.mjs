// Turns a trial's samples into a row's result, which is plain data.
import { FIGURES } from '../rows/terms.mjs';
import { summarise } from '../statistics.mjs';

function standingOf(name, samples, figure) {
  const summaryOf = (key) =>
    key in samples[0] ? summarise(samples.map((sample) => sample[key])) : undefined;
  return {
    name,
    ...summaryOf(figure),
    rounds: samples.length,
    nodeCpu: summaryOf('nodeCpu')?.median,
    redisCpu: summaryOf('redisCpu')?.median,
  };
}

function meets({ ratio, value }, ours, best, higherIsBetter) {
  if (value !== undefined) return ours.median <= value;
  return higherIsBetter ? ours.median >= best.median * ratio : ours.median <= best.median * ratio;
}

export function resultOf(row, { samples, note }) {
  const { id, section, title, figure, target, entrants } = row;
  const { unit, higherIsBetter = false } = FIGURES[figure];
  const standings = entrants.map(({ name }) => standingOf(name, samples[name], figure));
  const [ours] = standings;
  const rivals = row.against ?? entrants.slice(1).filter(({ library }) => library !== 'bare');
  const [best] = standings
    .filter((standing) => rivals.some(({ name }) => name === standing.name))
    .sort((a, b) => (higherIsBetter ? b.median - a.median : a.median - b.median));
  return {
    ...{ id, section, title, unit, higherIsBetter, standings, target, note },
    best: best?.name,
    // A count, or a difference from the bare app, can come out at or below zero: no ratio then.
    ratio: best?.median > 0 && ours.median >= 0 ? ours.median / best.median : undefined,
    behind: best && best.name !== 'reference' && !meets({ ratio: 1 }, ours, best, higherIsBetter),
    met: target && meets(target, ours, best, higherIsBetter),
  };
}
