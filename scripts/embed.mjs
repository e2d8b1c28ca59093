// Turns the Lua files and the admin page into strings in lib/generated, so that a bundled app needs
// no files at run time.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { buildSync } from 'esbuild';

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

const LUA_CONSTANTS = /^local ([A-Z_]+(?:, [A-Z_]+)*) = (.+)$/gm;

/** Redis would capture each constant in the script's closures anew on every call. */
function withConstantsInlined(files) {
  const values = new Map();
  for (const [, names, literals] of Object.values(files).join('\n').matchAll(LUA_CONSTANTS)) {
    const parts = literals.split(', ');
    if (parts.length !== names.split(', ').length)
      throw new Error(`Give ${names} a plain literal each.`);
    names.split(', ').forEach((name, index) => {
      if (values.has(name)) throw new Error(`The Lua constant ${name} is declared twice.`);
      values.set(name, `(${parts[index]})`);
    });
  }
  const inline = (text) =>
    text.replace(LUA_CONSTANTS, '').replace(/\b[A-Z_]+\b/g, (name) => values.get(name) ?? name);
  return Object.fromEntries(Object.entries(files).map(([name, text]) => [name, inline(text)]));
}

/** A file of the page with all that it imports. esbuild makes it safe to put inside an HTML tag. */
function bundled(file) {
  const { outputFiles } = buildSync({
    entryPoints: [join(root, 'lib/admin/page', file)],
    bundle: true,
    minify: true,
    write: false,
    jsx: 'automatic',
    jsxImportSource: 'preact',
    // The package's `sideEffects: false` is not true of the page.
    ignoreAnnotations: true,
  });
  return outputFiles[0].text;
}

/** The packages that are bundled into the page, by the name in their notice. */
const BUNDLED_PACKAGES = {
  uPlot: 'uplot',
  Preact: 'preact',
  'Preact Signals': '@preact/signals',
  'Preact Signals Core': '@preact/signals-core',
  Bootstrap: 'bootstrap',
};

const notices = Object.entries(BUNDLED_PACKAGES).map(([name, folder]) => {
  const licence = readFileSync(join(root, 'node_modules', folder, 'LICENSE'), 'utf8');
  // A browser hashes a script after it has turned every line ending into a line feed.
  return `/*! Includes ${name}.\n\n${licence.replaceAll('\r', '')}*/\n`;
});

writeModule('lua.ts', 'LUA', withConstantsInlined(textsIn('lua', '.lua')));
writeModule('admin-page.ts', 'ADMIN_PAGE', {
  html: textsIn('lib/admin/page', '.html').index,
  script: notices.join('') + bundled('main.jsx'),
  style: bundled('style.css'),
});
