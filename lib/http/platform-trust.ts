import { MAX_HOPS, parseTrust, type Trust } from './client-address.js';

function fastifySetting(server: object | null): unknown {
  if (!server) return undefined;
  // Fastify keeps its setting private, and applies it only to requests that it has routed.
  const options = Object.getOwnPropertySymbols(server).find(
    (symbol) => symbol.description === 'fastify.options',
  );
  // A plugin's instance inherits from the app's.
  return options
    ? Reflect.get(server, options).trustProxy
    : fastifySetting(Object.getPrototypeOf(server));
}

/** The proxies that Express, Fastify or Nest's NodeAdapter has been told to trust. Other platforms trust none. */
export function platformTrust(app: object = {}): Trust {
  const { settings, requestPrototype } = app as {
    settings?: { 'trust proxy fn'?: Trust };
    /** NodeAdapter shows its setting only on its requests. */
    requestPrototype?: { app: { get(name: string): Trust | undefined } };
  };
  const setting =
    settings?.['trust proxy fn'] ??
    requestPrototype?.app.get('trust proxy fn') ??
    fastifySetting(app) ??
    false;
  return parseTrust(
    typeof setting === 'number' ? Math.min(setting, MAX_HOPS) : setting,
    "Fastify's trustProxy",
  );
}
