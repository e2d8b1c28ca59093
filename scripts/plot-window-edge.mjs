// Draws docs/images/window-edge.svg from what the built algorithms really admit.
import 'reflect-metadata';
import { writeFileSync } from 'node:fs';
import { NestFactory } from '@nestjs/core';
import { RateLimiter, RateLimitModule } from 'nestjs-sluice';

const ALGORITHMS = {
  'sliding-log': '#0b7285',
  'sliding-window': '#9c36b5',
  'token-bucket': '#e8590c',
  'fixed-window': '#495057',
};
const [FROM, TO, STEP] = [50_000, 110_000, 100];
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [760, 330, 56, 590, 36, 286];

const x = (ms) => (LEFT + ((ms - FROM) / (TO - FROM)) * (RIGHT - LEFT)).toFixed(1);
const y = (count) => BOTTOM - (count / 220) * (BOTTOM - TOP);
const text = (left, top, words, more = '') =>
  `<text x="${left}" y="${top}" ${more}>${words}</text>`;

async function admitted(algorithm) {
  let now = 0;
  const options = { clock: () => now, policies: { api: { algorithm, limit: '100/m' } } };
  const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options), {
    logger: false,
  });
  const totals = [];
  for (now = FROM; now < TO; now += STEP) {
    const { allowed } = await app.get(RateLimiter).consume('api', 'caller');
    totals.push((totals.at(-1) ?? 0) + Number(allowed));
  }
  await app.close();
  return totals;
}

const parts = [
  text(LEFT, 20, 'Requests admitted so far, under a limit of 100 a minute', 'font-weight="bold"'),
];
for (const count of [0, 50, 100, 150, 200]) {
  parts.push(
    `<path d="M${LEFT} ${y(count)}H${RIGHT}" stroke="#dee2e6"/>`,
    text(LEFT - 8, y(count) + 4, count, 'text-anchor="end"'),
  );
}
for (let ms = FROM; ms <= TO; ms += 10_000)
  parts.push(text(x(ms), BOTTOM + 18, `${ms / 1000} s`, 'text-anchor="middle"'));
parts.push(
  `<path d="M${x(60_000)} ${TOP}V${BOTTOM}" stroke="#868e96" stroke-dasharray="4"/>`,
  text(x(60_000), BOTTOM + 34, 'a new minute', 'text-anchor="middle"'),
);

const labels = [];
for (const [algorithm, colour] of Object.entries(ALGORITHMS).reverse()) {
  const totals = await admitted(algorithm);
  const points = totals
    .map((total, index) => `${x(FROM + index * STEP)},${y(total).toFixed(0)}`)
    .filter((_, index) => index % 3 === 0);
  labels.push(Math.max(y(totals.at(-1)), (labels.at(-1) ?? 0) + 15));
  parts.push(
    `<polyline points="${points.join(' ')}" fill="none" stroke="${colour}" stroke-width="2"/>`,
  );
  parts.push(
    text(RIGHT + 8, labels.at(-1).toFixed(0), `${algorithm}: ${totals.at(-1)}`, `fill="${colour}"`),
  );
}

const svg = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${HEIGHT}" font-family="sans-serif" font-size="13">`;
const background = '<rect width="100%" height="100%" fill="#fff"/>';
writeFileSync(
  new URL('../docs/images/window-edge.svg', import.meta.url),
  `${[svg, background, ...parts, '</svg>'].join('\n')}\n`,
);
