// The benchmark. docs/benchmarks.md has the method, and rows/ has what is measured.
import { parseArgs } from 'node:util';
import { resultOf } from './report/result.mjs';
import { save } from './report/save.mjs';
import { printCommands, printResult, printSummary } from './report/terminal.mjs';
import { ROWS } from './rows/index.mjs';
import { PROFILE_FOLDER, Trial } from './trial.mjs';

const USAGE = `Usage: npm run bench -- [options]
  --quick           the headline rows, with fewer rounds
  --only <pattern>  the rows whose id matches a regular expression
  --list            print the rows and run nothing
  --profile         write a CPU profile of nestjs-sluice and print Redis's commandstats
  --save            write bench/results.json, and the tables and chart in docs/
  --smoke           only prove that the rows run: the figures mean nothing`;

const FULL = {
  warmUpMs: 1000,
  appWarmUpMs: 1500,
  roundMs: 200,
  warmUpRounds: 4,
  rounds: 11,
  attempts: 6,
  appRounds: 15,
  longRounds: 3,
  outageShare: 1,
  scaled: (callers) => callers,
};
const QUICK = {
  ...FULL,
  warmUpMs: 400,
  appWarmUpMs: 600,
  warmUpRounds: 2,
  rounds: 3,
  attempts: 1,
  appRounds: 5,
};
const SMOKE = {
  warmUpMs: 20,
  appWarmUpMs: 100,
  roundMs: 40,
  warmUpRounds: 0,
  rounds: 1,
  attempts: 1,
  appRounds: 1,
  longRounds: 1,
  outageShare: 0.01,
  scaled: (callers) => Math.min(callers, 2000),
};

function readOptions() {
  const flags = ['quick', 'list', 'profile', 'save', 'smoke'];
  const options = Object.fromEntries(flags.map((flag) => [flag, { type: 'boolean' }]));
  try {
    const { values } = parseArgs({ options: { ...options, only: { type: 'string' } } });
    if (values.save && (values.smoke || values.profile))
      throw new Error('Figures from --smoke or --profile are not fit to save.');
    const pattern = new RegExp(values.only ?? '');
    const rows = ROWS.filter(({ id, quick }) => pattern.test(id) && (quick || !values.quick));
    if (rows.length === 0) throw new Error(`No row matches ${pattern}. --list shows the rows.`);
    return { ...values, rows };
  } catch (error) {
    console.error(`${error.message}\n\n${USAGE}`);
    process.exit(2);
  }
}

async function runRows({ rows, smoke, quick, profile }) {
  const pace = smoke ? SMOKE : quick ? QUICK : FULL;
  const trials = new Map();
  const results = [];
  for (const row of rows) {
    console.log(`\n${row.title} (${row.id})`);
    const key = JSON.stringify([row.measure.name, row.work, row.entrants]);
    if (!trials.has(key)) trials.set(key, new Trial(row, pace, profile).run());
    try {
      const trial = await trials.get(key);
      results.push(resultOf(row, trial));
      printResult(results.at(-1));
      if (!profile) continue;
      printCommands(trial.processes[0].commands);
      console.log(`  Profile: ${PROFILE_FOLDER}/${trial.row.id}.cpuprofile`);
    } catch (error) {
      console.log(`  FAILED: ${error.message}`);
    }
  }
  return results;
}

// Exiting, unlike dying of the signal, stops the Redis servers too.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));

const options = readOptions();
if (options.list) {
  for (const { id, title } of options.rows) console.log(id.padEnd(24), title);
} else {
  const results = await runRows(options);
  printSummary(results);
  const ids = options.rows.map(({ id }) => id);
  if (options.save) await save(ids, results);
  const failed = ids.filter((id) => !results.some((result) => result.id === id));
  console.log(`\nTook ${Math.round(process.uptime())} s.`);
  if (failed.length > 0) console.log(`Failed: ${failed.join(', ')}.`);
  process.exitCode = failed.length > 0 ? 1 : 0;
}
