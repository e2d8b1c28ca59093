// A bar for each ratio to a peer, on a log scale, so that a loss is as long as a win of its size.
import { number, verdictText } from './text.mjs';

const [WIDTH, TOP, LINE] = [1000, 92, 22];
const [PLOT_LEFT, PLOT_RIGHT] = [400, 800];
const TICKS = [1 / 16, 1 / 4, 1, 4, 16, 64];
const COLOURS = { ahead: '#2b6cb0', short: '#dd9a1e', behind: '#c53030' };
const LEGEND = { ahead: 'ahead', short: 'ahead, target missed', behind: 'behind' };

/** How many times better we are, whichever way the figure runs. Below 1, we are worse. */
function advantage(ratio, { higherIsBetter }) {
  return higherIsBetter ? ratio : 1 / ratio;
}

function xOf(times) {
  const [least, most] = [TICKS[0], TICKS.at(-1)];
  const share = Math.log(times / least) / Math.log(most / least);
  return Math.round(PLOT_LEFT + Math.min(1, Math.max(0, share)) * (PLOT_RIGHT - PLOT_LEFT));
}

function text(x, y, content, attributes = '') {
  const escaped = content.replaceAll('&', '&amp;').replaceAll('<', '&lt;');
  return `<text x="${x}" y="${y}" ${attributes}>${escaped}</text>`;
}

function box(x, y, width, height, fill) {
  return `<rect x="${x}" y="${y}" width="${width}" height="${height}" fill="${fill}"/>`;
}

const targetMark = (x, y) => box(x - 1, y - 14, 2, 20, '#000');

function bar(result, y) {
  const title = text(PLOT_LEFT - 12, y, result.title, 'text-anchor="end"');
  if (!result.ratio) {
    const verdict = `${verdictText(result) || 'ahead'}, no ratio`;
    const colour = COLOURS[result.behind ? 'behind' : 'ahead'];
    return [title, text(PLOT_RIGHT + 12, y, verdict, `fill="${colour}"`)];
  }
  const times = advantage(result.ratio, result);
  const kind = times < 1 ? 'behind' : result.met === false ? 'short' : 'ahead';
  const [from, to] = [xOf(1), xOf(times)].sort((a, b) => a - b);
  const size = times < 1 ? `${number(1 / times)}x worse` : `${number(times)}x better`;
  const label = [size, result.target && `target ${result.met ? 'met' : 'missed'}`];
  const target = result.target?.ratio;
  return [
    title,
    box(from, y - 11, Math.max(1, to - from), 14, COLOURS[kind]),
    target ? targetMark(xOf(advantage(target, result)), y) : '',
    text(PLOT_RIGHT + 12, y, label.filter(Boolean).join(', ')),
  ];
}

function legend(y) {
  const entries = Object.entries(LEGEND).flatMap(([kind, label], index) => {
    const x = PLOT_LEFT + [0, 80, 260][index];
    return [box(x, y - 11, 14, 14, COLOURS[kind]), text(x + 20, y, label)];
  });
  return [...entries, targetMark(PLOT_LEFT + 350, y), text(PLOT_LEFT + 360, y, 'target')];
}

export function drawChart(results) {
  const shown = results.filter(({ best }) => best && best !== 'reference');
  const height = TOP + shown.length * LINE;
  const grid = TICKS.flatMap((tick) => [
    box(xOf(tick), TOP - 16, 1, height - TOP + 6, tick === 1 ? '#555' : '#ddd'),
    text(xOf(tick), TOP - 22, tick < 1 ? `1/${1 / tick}` : `${tick}x`, 'text-anchor="middle"'),
  ]);
  const title = 'nestjs-sluice against the best peer in each row';
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#222">`,
    `<title>${title}</title>`,
    box(0, 0, WIDTH, height, '#fff'),
    text(PLOT_LEFT, 22, title, 'font-size="16" font-weight="bold"'),
    ...legend(46),
    ...grid,
    ...shown.flatMap((result, index) => bar(result, TOP + index * LINE)).filter(Boolean),
    '</svg>\n',
  ].join('\n');
}
