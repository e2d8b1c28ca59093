// The part of docs/benchmarks.md that is written from the results.
import { cpuText, figureText, ratioText, spreadText, targetText, verdictText } from './text.mjs';

const line = (cells) => `| ${cells.join(' | ')} |`;

function cellOf(result, name) {
  const standing = result.standings.find((candidate) => candidate.name === name);
  if (!standing) return '';
  const details = [spreadText(standing), cpuText(standing)].filter(Boolean);
  const parts = [figureText(standing, result), ...details.map((text) => `<sub>${text}</sub>`)];
  return parts.filter(Boolean).join('<br>');
}

function tableOf(results) {
  const names = [...new Set(results.flatMap(({ standings }) => standings.map(({ name }) => name)))];
  const head = ['Row', 'Ratio', 'Target', 'Result', ...names];
  const rows = results.map((result) => [
    `${result.title} (\`${result.id}\`)`,
    ratioText(result),
    targetText(result),
    verdictText(result).replace(/missed|behind/g, '**$&**'),
    ...names.map((name) => cellOf(result, name)),
  ]);
  const notes = results.filter(({ note }) => note).map(({ id, note }) => `- \`${id}\`: ${note}`);
  return [...[head, head.map(() => '---'), ...rows].map(line), '', ...notes].join('\n');
}

function machineText({ hardware, versions }) {
  const packages = Object.entries(versions).map(([name, version]) => `\`${name}\` ${version}`);
  return `Measured on ${hardware}, with ${packages.join(', ')}.`;
}

export function writeTables(results) {
  const sections = [...new Set(results.map(({ section }) => section))];
  const judged = results.filter(({ target }) => target);
  return [
    // Rows that were saved in different runs may come from different machines.
    ...new Set(results.map(({ machine }) => machineText(machine))),
    `Targets met: ${judged.filter(({ met }) => met).length} of ${judged.length}.`,
    '![Ratios to the best peer, with their targets](images/benchmarks.svg)',
    ...sections.flatMap((name) => [
      `### ${name}`,
      tableOf(results.filter(({ section }) => section === name)),
    ]),
  ].join('\n\n');
}
