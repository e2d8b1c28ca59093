// Builds Nest apps without decorator syntax, which Node does not run.
import { require } from './packages.mjs';

const { Controller, Get, Module, UnauthorizedException } = require('@nestjs/common');
const { APP_GUARD, NestFactory } = require('@nestjs/core');

const QUIET = { logger: false, abortOnError: false };
const ROUTES_PER_CONTROLLER = 10;

const AUTH_GUARD = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    request.user = { id: request.headers['x-user'] };
    return true;
  },
};

function moduleOf(metadata) {
  class AppModule {}
  Module(metadata)(AppModule);
  return AppModule;
}

function addMethod({ prototype }, name, method, decorators) {
  Object.defineProperty(method, 'name', { value: name });
  const descriptor = { value: method, writable: true, configurable: true };
  Object.defineProperty(prototype, name, Reflect.decorate(decorators, prototype, name, descriptor));
}

function controllersOf({ routes, failing }, decorators) {
  const controllers = [];
  for (let route = 0; route < routes; route++) {
    if (route % ROUTES_PER_CONTROLLER === 0) {
      const name = `Controller${controllers.length}`;
      controllers.push({ [name]: class {} }[name]);
      Controller()(controllers.at(-1));
    }
    const handler = () => {
      if (failing) throw new UnauthorizedException();
      return { hello: 'world' };
    };
    addMethod(controllers.at(-1), `get${route}`, handler, [Get(`r${route}`), ...decorators]);
  }
  return controllers;
}

export function createContext(imports) {
  return NestFactory.createApplicationContext(moduleOf({ imports }), QUIET);
}

/** An adapter that believes `X-Forwarded-For` from loopback, which is how callers are told apart. */
export function createAdapter({ platform }) {
  if (platform === 'fastify') {
    const { FastifyAdapter } = require('@nestjs/platform-fastify');
    return new FastifyAdapter({ trustProxy: 'loopback' });
  }
  const { ExpressAdapter } = require('@nestjs/platform-express');
  const adapter = new ExpressAdapter();
  adapter.set('trust proxy', 'loopback');
  return adapter;
}

/** Starts the one app that every contestant serves, with the parts that a library adds to it. */
export async function listen(work, adapter, parts) {
  const { imports = [], providers = [], decorators = [], install } = parts;
  const auth = work.by === 'user' ? [{ provide: APP_GUARD, useValue: AUTH_GUARD }] : [];
  const controllers = controllersOf(work, decorators);
  const root = moduleOf({ imports, providers: [...auth, ...providers], controllers });
  const app = await NestFactory.create(root, adapter, QUIET);
  await install?.(app);
  // Connections stay open while the other contestants have their turns.
  app.getHttpServer().keepAliveTimeout = 0;
  await app.listen(0, '127.0.0.1');
  return app;
}
