import { Controller, Get, Req, UnauthorizedException } from '@nestjs/common';
import { RateLimitDecision } from 'nestjs-sluice';
import { ENGINE } from '../../lib/nest/tokens';
import { startApp, testClock } from './app';

/** Each platform and each store once, for behaviour in which the two do not meet. */
export const PAIRS = [
  { platform: 'express', store: 'memory' },
  { platform: 'fastify', store: 'redis' },
];

/**
 * A controller with `GET /<name>` for each entry of `routes`, which holds that route's decorators
 * from top to bottom. `handler` gets the request and the decision.
 */
export function controllerWith(routes, { onClass = [], handler = () => 'ok' } = {}) {
  class Routes {}
  const { prototype } = Routes;
  for (const [name, decorators] of Object.entries(routes)) {
    const value = (request, decision) => handler(request, decision);
    Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
    Req()(prototype, name, 0);
    RateLimitDecision()(prototype, name, 1);
    const descriptor = Object.getOwnPropertyDescriptor(prototype, name);
    Reflect.decorate([...[decorators].flat(), Get(name)], prototype, name, descriptor);
  }
  return Reflect.decorate([Controller(), ...[onClass].flat()], Routes);
}

/** An app on a test clock, behind a trusted proxy so that a test can say who is calling. */
export async function serve(setup, controllers, options = {}) {
  const clock = testClock();
  const started = await startApp(
    { ...setup, controllers: [controllers].flat() },
    { clock, trustProxy: 'loopback', timeout: '5s', ...options },
  );
  const get = (path, headers = {}) => started.http.get(path).set(headers);
  return { ...started, clock, get };
}

/** An app with one route, which `call(headers, query)` requests. */
export async function serveRoute(setup, decorators, { handler, ...options } = {}) {
  const served = await serve(setup, controllerWith({ route: decorators }, { handler }), options);
  return { ...served, call: (headers, query = {}) => served.get('/route', headers).query(query) };
}

export const from = (address) => ({ 'x-forwarded-for': address });
export const as = (user) => ({ 'x-user': user });
export const remaining = (response) => Number(response.headers['x-ratelimit-remaining']);

export function quotaHeaders({ headers }) {
  return Object.keys(headers).filter((name) => /ratelimit|retry-after/.test(name));
}

/** Watches the real store, which goes on working. */
export function watchStore(app) {
  return jest.spyOn(app.get(ENGINE).store, 'consume');
}

/** Believes the `x-user` header, and rejects a request without one. */
export class AuthGuard {
  async canActivate(context) {
    const request = context.switchToHttp().getRequest();
    const id = request.headers['x-user'];
    if (!id) throw new UnauthorizedException();
    request.user = { id };
    return true;
  }
}
