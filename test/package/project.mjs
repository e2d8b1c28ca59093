// Projects outside the checkout, set up the way that a user would.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

export const ROOT = join(import.meta.dirname, '../..');

const scratch = mkdtempSync(join(tmpdir(), 'sluice-package-'));
process.once('exit', () => rmSync(scratch, { recursive: true, force: true }));

export function newFolder(name) {
  mkdirSync(join(scratch, name));
  return join(scratch, name);
}

function attempt(cwd, [command, ...args], env) {
  const options = { cwd, env: { ...process.env, ...env }, timeout: 600_000, maxBuffer: 2 ** 26 };
  return new Promise((resolve) =>
    execFile(command, args, options, (error, stdout, stderr) => resolve({ error, stdout, stderr })),
  );
}

/** Gives the output of a command that has to succeed. */
export async function run(cwd, command, env) {
  const { error, stdout } = await attempt(cwd, command, env);
  if (error) throw new Error(`${error.message}\n${stdout}`);
  return stdout;
}

export async function packTarball() {
  const folder = newFolder('tarball');
  const output = await run(ROOT, ['npm', 'pack', '--pack-destination', folder]);
  return join(folder, output.trim().split('\n').at(-1));
}

/** The URL of a repository that holds the working files, so that uncommitted changes count. */
export async function gitUrl() {
  const folder = newFolder('repository');
  const files = await run(ROOT, ['git', 'ls-files', '-zco', '--exclude-standard']);
  for (const file of files.split('\0'))
    if (file && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(folder, file));
  const git = ['git', '-c', 'user.name=test', '-c', 'user.email=test@example.com'];
  await run(folder, [...git, 'init']);
  await run(folder, [...git, 'add', '.']);
  await run(folder, [...git, 'commit', '--no-gpg-sign', '-m', 'Snapshot']);
  return `git+${pathToFileURL(folder)}`;
}

export async function install(folder, args) {
  // Stated, so that a user's own npm settings cannot hide a conflict of peers.
  const flags = ['--legacy-peer-deps=false', '--no-audit', '--no-fund', '--save-exact'];
  // Swagger UI would otherwise report each install to a third party.
  await run(folder, ['npm', 'install', ...flags, ...args], { SCARF_ANALYTICS: 'false' });
}

export async function newProject(name, packages) {
  const folder = newFolder(name);
  writeFileSync(join(folder, 'package.json'), '{ "private": true }');
  await install(folder, packages);
  return folder;
}

/** The path of a Node of this major version. */
export async function nodeBinary(major) {
  if (process.versions.node.startsWith(`${major}.`)) return process.execPath;
  const folder = await newProject(`node${major}`, [`node@${major}`]);
  const binary = join(folder, 'node_modules/node/bin/node');
  assert.match(await run(folder, [binary, '--version']), new RegExp(`^v${major}\\.`));
  return binary;
}

/** Puts the app in a folder of the project, as a package of `type` 'module' or 'commonjs'. */
export function copyApp(project, type) {
  const folder = join(project, type);
  cpSync(join(import.meta.dirname, 'app'), folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ type }));
  return folder;
}

/** Compiles one entry of the app with the project's own TypeScript, and gives the built file. */
export async function compileApp(project, type, entry, compilerOptions) {
  const folder = copyApp(project, type);
  const config = { extends: './tsconfig.json', files: [`${entry}.ts`], compilerOptions };
  writeFileSync(join(folder, 'tsconfig.entry.json'), JSON.stringify(config));
  const tsc = join(project, 'node_modules/typescript/bin/tsc');
  const command = [process.execPath, tsc, '-p', 'tsconfig.entry.json', '--pretty', 'false'];
  const { error, stdout } = await attempt(folder, command);
  const errors = stdout.split('\n').filter((line) => /error TS\d+/.test(line));
  if (error && errors.length === 0) throw error;
  // skipLibCheck is off, but the declarations of other packages are not ours to fix.
  const ours = errors.filter((line) => !/^\S*node_modules\/(?!nestjs-sluice\/)/.test(line));
  assert.deepEqual(ours, []);
  return join(folder, 'dist', `${entry}.js`);
}
