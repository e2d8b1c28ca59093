// Builds dist/cjs and dist/esm. Nest 11 apps and their Jest need the first, Nest 12 ESM apps the second.
import { execFileSync } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import './embed.mjs';

const root = join(import.meta.dirname, '..');
const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
const formats = {
  cjs: { type: 'commonjs', flags: [] },
  esm: { type: 'module', flags: ['--module', 'es2022', '--moduleResolution', 'bundler'] },
};

rmSync(join(root, 'dist'), { recursive: true, force: true });
for (const [folder, { type, flags }] of Object.entries(formats)) {
  const outDir = join(root, 'dist', folder);
  const args = [tsc, '-p', 'tsconfig.build.json', '--outDir', outDir, ...flags];
  execFileSync(process.execPath, args, { cwd: root, stdio: 'inherit' });
  writeFileSync(join(outDir, 'package.json'), `${JSON.stringify({ type })}\n`);
}
