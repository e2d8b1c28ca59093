// Works out the paths of HTTP handlers, and finds a path's handlers without the platform's router.
// `RoutePathFactory` and the metadata keys are private API.
import { RequestMethod, VersioningType } from '@nestjs/common';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { RoutePathFactory } from '@nestjs/core/router/route-path-factory.js';
import type { Address } from './discovery.js';
import type { Route } from './route.js';

/** The parts of a path that are not plain text, in the syntaxes of Express 4 and 5 and of Fastify. */
const TOKEN = /::|\\.|\/:\w+\?|:\w+(?:\([^)]*\))?|\*\w*|\(\.\*\)|[{}]|[^\w/]/g;
const PARAMETER = '[^/]+';
const WILDCARD = '.*';

/** An HTTP method and a path. It has several handlers where versions or hosts share the path. */
export interface Endpoint {
  /** Such as `'GET'` or `'ALL'`. */
  readonly method: string;
  readonly pattern: RegExp;
  readonly precedence: string;
  readonly handlers: readonly Route[];
}

function translate(token: string): string {
  if (token === '{') return '(?:';
  if (token === '}') return ')?';
  if (token.startsWith('*') || token === '(.*)') return WILDCARD;
  if (token.startsWith('/:')) return `(?:/${PARAMETER})?`;
  return /^:\w/.test(token) ? PARAMETER : `\\u{${token.charCodeAt(token.length - 1).toString(16)}}`;
}

/** Only Fastify minds a trailing slash, and only Express ignores the letter case. */
function patternOf(path: string, platform: string): RegExp {
  const source = path.replace(/(.)\/$/, '$1').replace(TOKEN, translate);
  if (platform === 'fastify') return new RegExp(`^${source}$`, 'u');
  return new RegExp(`^${source}/?$`, platform === 'node' ? 'u' : 'iu');
}

/**
 * Plain text goes before a parameter, and that before a wildcard. Fastify and NodeAdapter compare
 * segment by segment. Where the first match wins, only the loosest segment counts.
 */
function precedenceOf(path: string, firstMatchWins: boolean): string {
  const ranks = path.split('/').map((part) => (part.includes('*') ? 2 : Number(/:\w/.test(part))));
  return firstMatchWins ? String(Math.max(...ranks)) : ranks.join('');
}

/** The paths under which Nest registers a handler, in each module that has its controller. */
export function httpAddressesOf(
  { type, method: name }: Route,
  modules: ModulesContainer,
  config: ApplicationConfig,
): Address[] {
  const read = Reflect.getMetadata;
  const handler: object = type.prototype[name];
  const method: RequestMethod = read('method', handler);
  const versioningOptions = config.getVersioning();
  const methodVersion =
    read('__version__', handler) ?? read('__version__', type) ?? versioningOptions?.defaultVersion;
  const shared = { globalPrefix: config.getGlobalPrefix(), methodVersion, versioningOptions };
  const factory = new RoutePathFactory(config);
  const paths = new Set<string>();
  for (const { controllers, metatype: module } of modules.values()) {
    if (!controllers.has(type)) continue;
    const modulePath =
      read(`__module_path__${modules.applicationId}`, module) ?? read('__module_path__', module);
    for (const ctrlPath of [read('path', type)].flat())
      for (const methodPath of [read('path', handler)].flat())
        for (const path of factory.create({ ...shared, modulePath, ctrlPath, methodPath }, method))
          paths.add(path);
  }
  const isOutsidePath = versioningOptions && versioningOptions.type !== VersioningType.URI;
  const versions = [methodVersion].flat().filter((one) => isOutsidePath && typeof one === 'string');
  return [...paths].map((path) => ({
    method: RequestMethod[method],
    path,
    ...(versions.length > 0 && { versions }),
  }));
}

/** Returns the endpoints by precedence, and then in the order in which Nest registers them. */
export function endpointsOf(
  routes: readonly Route[],
  modules: ModulesContainer,
  config: ApplicationConfig,
  platform: string,
): Endpoint[] {
  // Nest 12 can sort the routes before it gives them to Express.
  const firstMatchWins =
    platform === 'express' && config.getRouteResolutionStrategy?.() !== 'specificity';
  const endpoints = new Map<string, Endpoint>();
  for (const route of routes.filter(({ kind }) => kind === 'http')) {
    for (const { method, path } of httpAddressesOf(route, modules, config)) {
      const pattern = patternOf(path, platform);
      const precedence = precedenceOf(path, firstMatchWins);
      const key = `${method} ${pattern}`;
      const handlers = [...(endpoints.get(key)?.handlers ?? []), route];
      endpoints.set(key, { method, pattern, precedence, handlers });
    }
  }
  return [...endpoints.values()].sort((a, b) => a.precedence.localeCompare(b.precedence));
}

export function findEndpoint<Found extends Endpoint>(
  endpoints: readonly Found[],
  { method, url = '/' }: { method?: string; url?: string },
): Found | undefined {
  const path = url.split('?', 1)[0];
  const methods = [method, 'ALL', method === 'HEAD' ? 'GET' : undefined];
  return endpoints.find((one) => methods.includes(one.method) && one.pattern.test(path));
}
