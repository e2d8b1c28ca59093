import { cpuText, figureText, ratioText, spreadText, targetText, verdictText } from './text.mjs';

function printColumns(lines) {
  const widths = lines[0].map((_, column) => Math.max(...lines.map((line) => line[column].length)));
  for (const line of lines)
    console.log(
      `  ${line.map((cell, column) => cell.padEnd(widths[column])).join('  ')}`.trimEnd(),
    );
}

export function printResult(result) {
  printColumns(
    result.standings.map((standing) => [
      standing.name,
      figureText(standing, result),
      spreadText(standing),
      cpuText(standing) && `Node + Redis CPU: ${cpuText(standing)}`,
    ]),
  );
  if (result.note) console.log(`  ${result.note}`);
  const target = result.target && `target ${targetText(result)}`;
  console.log(
    `  => ${[ratioText(result), target, verdictText(result)].filter(Boolean).join(', ')}`,
  );
}

/** A script's time includes that of the commands which it calls. */
export function printCommands(commands) {
  const used = Object.entries(commands).filter(([, { calls }]) => calls > 0);
  if (used.length === 0) return;
  printColumns([
    ['command', 'calls', 'µs', 'µs a call'],
    ...used
      .sort(([, a], [, b]) => b.usec - a.usec)
      .map(([name, { calls, usec }]) => [name, `${calls}`, `${usec}`, (usec / calls).toFixed(2)]),
  ]);
}

export function printSummary(results) {
  if (results.length < 2) return;
  console.log('\nSummary');
  printColumns(
    results.map((result) => [
      result.id,
      figureText(result.standings[0], result),
      ratioText(result),
      targetText(result),
      verdictText(result),
    ]),
  );
}
