// Builds dist/cjs and dist/esm. Nest 11 apps and their Jest need the first, Nest 12 ESM apps the second.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import './embed.mjs';

const root = join(import.meta.dirname, '..');
const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');

async function compile(folder, type, flags = []) {
  const outDir = join(root, 'dist', folder);
  const args = [tsc, '-p', 'tsconfig.build.json', '--outDir', outDir, ...flags];
  const [code] = await once(spawn(process.execPath, args, { cwd: root, stdio: 'inherit' }), 'exit');
  if (code === 0) writeFileSync(join(outDir, 'package.json'), `${JSON.stringify({ type })}\n`);
  else process.exitCode = 1;
}

rmSync(join(root, 'dist'), { recursive: true, force: true });
await Promise.all([
  compile('cjs', 'commonjs'),
  // The sources are the same, so one type check is enough.
  compile('esm', 'module', ['--module', 'es2022', '--moduleResolution', 'bundler', '--noCheck']),
]);
