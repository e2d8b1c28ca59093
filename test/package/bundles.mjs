// Bundles an app into a folder with no node_modules. Only Nest may import what is not installed.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import { newFolder } from './project.mjs';

const IN_NEST = /node_modules[\\/]@nestjs[\\/]/;
const OPTIONAL_FOR_NEST = /^(@nestjs\/(microservices|websockets)|class-(transformer|validator))/;
// The usual way to let the CommonJS packages in an ESM bundle reach Node's own modules.
const REQUIRE = `import { createRequire as requireFor } from 'node:module';
const require = requireFor(import.meta.url);`;

export async function withEsbuild(entry, format) {
  const outfile = join(newFolder(`esbuild-${format}`), format === 'esm' ? 'app.mjs' : 'app.cjs');
  const leaveOut = ({ importer }) => (IN_NEST.test(importer) ? { external: true } : undefined);
  await build({
    entryPoints: [entry],
    outfile,
    format,
    bundle: true,
    platform: 'node',
    logLevel: 'silent',
    banner: { js: format === 'esm' ? REQUIRE : '' },
    plugins: [
      { name: 'nest', setup: (on) => on.onResolve({ filter: OPTIONAL_FOR_NEST }, leaveOut) },
    ],
  });
  return outfile;
}

export async function withWebpack(entry) {
  const webpack = createRequire(entry)('webpack');
  const path = newFolder('webpack');
  const checkResource = (name, importer) => IN_NEST.test(importer) && OPTIONAL_FOR_NEST.test(name);
  const stats = await promisify(webpack)({
    entry,
    output: { path, filename: 'app.cjs' },
    mode: 'none',
    target: 'node',
    plugins: [new webpack.IgnorePlugin({ checkResource })],
  });
  const { errors, warnings } = stats.toJson({ all: false, errors: true, warnings: true });
  const ours = warnings.filter(({ moduleName }) => moduleName?.includes('nestjs-sluice'));
  assert.deepEqual([...errors, ...ours], []);
  return join(path, 'app.cjs');
}
