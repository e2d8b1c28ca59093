// An ESLint rule. Those of the import plugins pass over `import type`, which ties files together too.
import { existsSync, readFileSync } from 'node:fs';
import { basename, dirname, resolve } from 'node:path';
import ts from 'typescript';

const importsByText = new Map();

function fileOf(importer, specifier) {
  const file = resolve(dirname(importer), specifier.replace(/\.js$/, '.ts'));
  return specifier.startsWith('.') && existsSync(file) ? file : undefined;
}

function importsOf(file) {
  const text = readFileSync(file, 'utf8');
  if (!importsByText.has(text)) importsByText.set(text, ts.preProcessFile(text).importedFiles);
  return importsByText.get(text).flatMap(({ fileName }) => fileOf(file, fileName) ?? []);
}

/** The shortest chain of imports from one file to another, if there is one. */
function chainBetween(first, last) {
  const chains = new Map([[first, [first]]]);
  for (const [file, chain] of chains) {
    if (file === last) return chain;
    for (const next of importsOf(file)) if (!chains.has(next)) chains.set(next, [...chain, next]);
  }
}

export default {
  create: (context) => ({
    'ImportDeclaration, ExportAllDeclaration, ExportNamedDeclaration[source]'(node) {
      const imported = fileOf(context.filename, node.source.value);
      const chain = imported && chainBetween(imported, context.filename);
      if (!chain) return;
      const names = [context.filename, ...chain].map((file) => basename(file));
      context.report({ node, message: `Import cycle: ${names.join(' > ')}.` });
    },
  }),
};
