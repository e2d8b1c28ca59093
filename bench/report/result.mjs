// Turns a trial's samples into a row's result, which is plain data.
import { summarise } from '../statistics.mjs';

const FIGURES = {
  rate: { unit: '/s', higherIsBetter: true },
  addedCpu: { unit: ' µs' },
  totalCpu: { unit: ' µs' },
  redisCpu: { unit: ' µs' },
  addedP99: { unit: ' ms' },
  startMs: { unit: ' ms' },
  bytes: { unit: ' B' },
  heap: { unit: ' MB' },
};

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

/** The highest mark of a target that our figure reaches: 'goal', 'floor' or 'none'. */
function markReached(target, ours, best, higherIsBetter) {
  const reaches = (mark) => {
    const bound = target.absolute ? target[mark] : target[mark] * best.median;
    return higherIsBetter ? ours.median >= bound : ours.median <= bound;
  };
  return ['goal', 'floor'].find((mark) => mark in target && reaches(mark)) ?? 'none';
}

export function resultOf(row, { samples, note, work, seconds }) {
  const { id, title, figure, target, entrants } = row;
  const { unit, higherIsBetter = false } = FIGURES[figure];
  const standings = entrants.map(({ name }) => standingOf(name, samples[name], figure));
  const [ours] = standings;
  const rivals = row.rivals ?? entrants.slice(1).filter(({ library }) => library !== 'bare');
  const [best] = standings
    .filter((standing) => rivals.some(({ name }) => name === standing.name))
    .sort((a, b) => (higherIsBetter ? b.median - a.median : a.median - b.median));
  return {
    ...{ id, title, unit, higherIsBetter, standings, target, note, seed: work.seed, seconds },
    best: best?.name,
    // A difference from the bare app can come out at or below zero: no ratio then.
    ratio: best?.median > 0 && ours.median > 0 ? ours.median / best.median : undefined,
    reached: target && markReached(target, ours, best, higherIsBetter),
  };
}
