import { useLayoutEffect, useRef } from 'preact/hooks';
import uPlot from 'uplot';
import { count } from '../format.js';

const HEIGHT = 170;

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--bs-${name}`).trim();
}

function timeText(seconds, timeStyle) {
  return new Date(seconds * 1000).toLocaleTimeString('en-GB', { timeStyle });
}

function plotOptions(lines) {
  // Colours are functions, so that they follow a switch between light and dark.
  const axis = {
    stroke: () => colour('secondary-color'),
    grid: { stroke: () => colour('border-color'), width: 1 },
    ticks: { show: false },
  };
  const timeLabels = (_plot, times) => times.map((at) => timeText(at, 'short'));
  const series = lines.map(({ label, tone, filled }) => ({
    label,
    stroke: () => colour(`${tone}-text-emphasis`),
    fill: filled ? () => `${colour(`${tone}-text-emphasis`)}22` : undefined,
    width: 1.5,
    value: (_plot, value) => (value === null ? '' : count(value)),
  }));
  return {
    width: 0,
    height: HEIGHT,
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (_plot, _min, max) => [0, max * 1.1 || 1] } },
    series: [{ label: ' ', value: (_plot, at) => (at ? timeText(at, 'medium') : '') }, ...series],
    axes: [{ ...axis, size: 26, incrs: [60, 120], values: timeLabels }, axis],
  };
}

/** Each line is `{ label, tone, filled, values }`, with a value or null for each of the `times`. */
export function Chart({ id, label, times, lines }) {
  const holder = useRef();
  const plot = useRef();
  const data = [times.map((at) => at / 1000), ...lines.map(({ values }) => values)];
  useLayoutEffect(() => {
    plot.current = new uPlot(plotOptions(lines), data, holder.current);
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
