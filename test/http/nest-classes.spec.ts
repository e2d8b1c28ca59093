import { readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { RateLimit } from 'nestjs-sluice';
import { serveRoute } from '../support/routes';

/** Every method of every class that @nestjs/core has, by its name. */
function nestMethods() {
  const root = dirname(require.resolve('@nestjs/core'));
  const files = readdirSync(root, { recursive: true }).filter(
    (file) => file.endsWith('.js') && !/^(node_modules|repl)/.test(file),
  );
  const classes = files.flatMap((file) => Object.values(jest.requireActual(join(root, file))));
  return Object.fromEntries(
    classes.flatMap((type) =>
      Object.entries(Object.getOwnPropertyDescriptors(type?.prototype ?? {})).map(
        ([name, { value, get }]) => [`${type.name}.${name}`, value ?? get],
      ),
    ),
  );
}

it("replaces one method of Nest's classes", async () => {
  const before = nestMethods();
  const { call } = await serveRoute({}, RateLimit({ limit: ['1/m', { concurrent: 1 }] }));
  await call().expect(200);
  const changed = Object.entries(nestMethods()).filter(([name, method]) => method !== before[name]);
  expect(changed.map(([name]) => name)).toEqual(['ContextCreator.createContext']);
});
