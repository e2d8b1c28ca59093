// Finds the handlers of an HTTP path without the platform's router: for the edge and the overload
// queue. `RoutePathFactory` and the metadata keys are private API.
import { RequestMethod, type Type } from '@nestjs/common';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { RoutePathFactory } from '@nestjs/core/router/route-path-factory.js';
import { classesIn, methodsOf } from './discovery.js';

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
  readonly handlers: { readonly type: Type; readonly name: string }[];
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

/** Returns the endpoints by precedence, and then in the order in which Nest registers them. */
export function endpointsIn(
  modules: ModulesContainer,
  config: ApplicationConfig,
  platform: string,
): Endpoint[] {
  const factory = new RoutePathFactory(config);
  const globalPrefix = config.getGlobalPrefix();
  const versioningOptions = config.getVersioning();
  // Nest 12 can sort the routes before it gives them to Express.
  const firstMatchWins =
    platform === 'express' && config.getRouteResolutionStrategy?.() !== 'specificity';
  const read = Reflect.getMetadata;
  const pathsOn = (target: object): string[] => [read('path', target) ?? []].flat();
  const endpoints = new Map<string, Endpoint>();
  for (const controller of classesIn(modules).filter(({ isController }) => isController)) {
    const { type, module } = controller;
    const modulePath =
      read(`__module_path__${modules.applicationId}`, module) ?? read('__module_path__', module);
    const controllerVersion = read('__version__', type) ?? versioningOptions?.defaultVersion;
    const shared = { globalPrefix, modulePath, controllerVersion, versioningOptions };
    for (const { name, handler } of methodsOf(controller)) {
      const method: RequestMethod = read('method', handler);
      const methodVersion = read('__version__', handler);
      const paths = pathsOn(type).flatMap((ctrlPath) =>
        pathsOn(handler).flatMap((methodPath) =>
          factory.create({ ...shared, ctrlPath, methodPath, methodVersion }, method),
        ),
      );
      for (const path of paths) {
        const pattern = patternOf(path, platform);
        const precedence = precedenceOf(path, firstMatchWins);
        const key = `${method} ${pattern}`;
        const handlers = [...(endpoints.get(key)?.handlers ?? []), { type, name }];
        endpoints.set(key, { method: RequestMethod[method], pattern, precedence, handlers });
      }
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
