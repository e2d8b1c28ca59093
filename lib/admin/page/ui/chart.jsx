import { useLayoutEffect, useRef } from 'preact/hooks';
import uPlot from 'uplot';
import { count } from '../format.js';

const HEIGHT = 170;

export const compact = new Intl.NumberFormat('en', {
  notation: 'compact',
  maximumFractionDigits: 2,
}).format;

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--bs-${name}`).trim();
}

function timeText(seconds, timeStyle) {
  return new Date(seconds * 1000).toLocaleTimeString('en-GB', { timeStyle });
}

/** @param nameOf Only for bars. It names the one at a position. */
function plotOptions(lines, nameOf) {
  // Colours are functions, so that they follow a switch between light and dark.
  const axis = {
    stroke: () => colour('secondary-color'),
    grid: { stroke: () => colour('border-color'), width: 1 },
    ticks: { show: false },
  };
  const textOf = (x, style) => (x === null ? '' : nameOf ? nameOf(x) : timeText(x, style));
  const values = (_plot, xs) => xs.map((x) => textOf(x, 'short'));
  const barRange = (_plot, first, last) => [first - 0.5, last + 0.5];
  const series = lines.map(({ label, tone, filled }) => ({
    label,
    stroke: () => colour(`${tone}-text-emphasis`),
    fill: filled ? () => `${colour(`${tone}-text-emphasis`)}22` : undefined,
    width: 1.5,
    paths: nameOf && uPlot.paths.bars({ size: [0.8] }),
    // A value between two gaps makes no line.
    points: { show: (plot, index) => !nameOf && plot.data[index].includes(null), size: 4 },
    value: (_plot, value) => (value === null ? '' : count(value)),
  }));
  return {
    width: 0,
    height: HEIGHT,
    cursor: { y: false, drag: { x: false } },
    scales: {
      x: nameOf ? { time: false, range: barRange } : {},
      y: { range: (_plot, _min, max) => [0, max * 1.1 || 1] },
    },
    series: [{ label: ' ', value: (_plot, x) => textOf(x, 'medium') }, ...series],
    axes: [
      { ...axis, size: 26, incrs: nameOf ? [1, 2, 3, 5, 7, 10] : [60, 120], values },
      { ...axis, values: (_plot, ys) => ys.map(compact) },
    ],
  };
}

/**
 * Each line is `{ label, tone, filled, values }`, with a value or null for each of the `times`.
 * With `names` in place of `times`, it draws a bar for each name.
 */
export function Chart({ id, label, times, names, lines }) {
  const holder = useRef();
  const plot = useRef();
  const latestNames = useRef();
  latestNames.current = names;
  const xs = names ? [...names.keys()] : times.map((at) => at / 1000);
  const data = [xs, ...lines.map(({ values }) => values)];
  useLayoutEffect(() => {
    const nameOf = names && ((position) => latestNames.current[position] ?? '');
    plot.current = new uPlot(plotOptions(lines, nameOf), data, holder.current);
    const observer = new ResizeObserver(([{ contentRect }]) =>
      plot.current.setSize({ width: contentRect.width, height: HEIGHT }),
    );
    observer.observe(holder.current);
    return () => {
      observer.disconnect();
      plot.current.destroy();
    };
  }, []);
  useLayoutEffect(() => plot.current.setData(data));
  return <div ref={holder} id={id} class="overflow-hidden" role="img" aria-label={label} />;
}
