// Builds a release from git history, so that tests can run it beside the present code.
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const { join } = require('node:path');

const COMMITS = { 0.1: '2199767', 0.2: '6309611' };
const ROOT = join(__dirname, '../..');

function sources(commit) {
  try {
    return execFileSync('git', ['archive', commit], { cwd: ROOT, maxBuffer: 2 ** 28 });
  } catch (cause) {
    throw new Error(`This test needs commit ${commit}. Run: git fetch --unshallow`, { cause });
  }
}

function buildIn(folder, commit) {
  const run = (program, args, input) => execFileSync(program, args, { cwd: folder, input });
  run('tar', ['-x'], sources(commit));
  fs.symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'));
  run(process.execPath, ['scripts/embed.mjs']);
  const tsc = require.resolve('typescript/bin/tsc');
  run(process.execPath, [tsc, '-p', 'tsconfig.build.json', '--noCheck', '--outDir', 'dist/cjs']);
}

/** The path of the release's CommonJS entry point, for a child process to require. */
function releasedBuild(version = '0.2') {
  const commit = COMMITS[version];
  const folder = join(ROOT, '.cache', `released-${commit}`);
  if (!fs.existsSync(folder)) {
    fs.mkdirSync(join(ROOT, '.cache'), { recursive: true });
    const draft = fs.mkdtempSync(`${folder}-`);
    try {
      buildIn(draft, commit);
      // Another test file may have been quicker.
      if (!fs.existsSync(folder)) fs.renameSync(draft, folder);
    } finally {
      fs.rmSync(draft, { recursive: true, force: true });
    }
  }
  return join(folder, 'dist/cjs');
}

module.exports = { releasedBuild };
