// Turns the Lua files into strings in lib/generated, so that a bundled app needs no files at run time.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';

const root = join(import.meta.dirname, '..');

function writeModule(file, name, texts) {
  const keys = Object.keys(texts).map((key) => JSON.stringify(key));
  const declaration = `export const ${name}: Readonly<Record<${keys.join(' | ')}, string>>`;
  mkdirSync(join(root, 'lib/generated'), { recursive: true });
  writeFileSync(
    join(root, 'lib/generated', file),
    `// Written by scripts/embed.mjs.\n${declaration} = ${JSON.stringify(texts, null, 2)};\n`,
  );
}

function textsIn(folder, extension) {
  const files = readdirSync(join(root, folder)).filter((file) => file.endsWith(extension));
  return Object.fromEntries(
    files.map((file) => [
      basename(file, extension),
      readFileSync(join(root, folder, file), 'utf8'),
    ]),
  );
}

writeModule('lua.ts', 'LUA', textsIn('lua', '.lua'));
