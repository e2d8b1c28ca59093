import type { IncomingMessage, ServerResponse } from 'node:http';
import { attempt, ignore } from '../../util/maybe-promise.js';
import { isPreflight } from '../../http/preflight.js';
import { keepReadable } from '../../http/serverless.js';
import type { PlatformResponse } from '../../http/exchange.js';
import type { EdgeGate } from './edge-gate.js';

export type Next = (error?: unknown) => void;
/** What a request has to pass before it is routed. */
export type Passage = (request: object, response: PlatformResponse, next: Next) => void;
type Middleware = (request: IncomingMessage, response: ServerResponse, next: Next) => void;

/** One of Express's layers, or of those of NodeAdapter's router. */
type Layer =
  | { handle: Middleware; match(path: string): boolean }
  | { handler?: Middleware; matcher: ((path: string) => unknown) | null };

/** Express 5, Express 4, or NodeAdapter's router. */
export interface MiddlewareApp {
  use(middleware: Middleware): void;
  router?: { stack: Layer[] };
  _router?: { stack: Layer[] };
  stack?: Layer[];
}

export interface FastifyApp {
  addHook(
    name: 'preParsing',
    hook: (
      request: { raw: IncomingMessage },
      reply: PlatformResponse,
      payload: unknown,
      done: Next,
    ) => void,
  ): void;
}

/** Decides the edge policies, and calls `next` as middleware would. */
export function passEdge(
  gate: EdgeGate,
  request: object,
  response: PlatformResponse,
  next: Next,
): void {
  let passed: true | Promise<true>;
  try {
    passed = gate.pass(request, response);
  } catch (error) {
    return next(error);
  }
  if (passed === true) next();
  else passed.then(() => next(), next);
}

function layersOf(app: MiddlewareApp): Layer[] {
  // Reading `router` throws on Express 4.
  return (app._router ?? app.router ?? app).stack as Layer[];
}

/** Only a name tells CORS middleware from the rest: that of the cors package is `corsMiddleware`. */
function corsOf(layer: Layer, path: string): Middleware[] {
  const middleware = 'handle' in layer ? layer.handle : layer.handler;
  if (!middleware || middleware.length > 3 || !/cors/i.test(middleware.name)) return [];
  const matches = (): unknown =>
    'handle' in layer ? layer.match(path) : (layer.matcher?.(path) ?? true);
  // A path that cannot be decoded matches nothing.
  return attempt(matches, ignore) ? [middleware] : [];
}

/** A router skips its middleware once there is an error, but a refusal needs the CORS headers. */
function addCorsHeaders(
  app: MiddlewareApp,
  request: IncomingMessage,
  response: ServerResponse,
  done: () => void,
): void {
  if (request.method === 'OPTIONS') return done();
  const path = (request.url ?? '/').split('?')[0];
  const pending = layersOf(app).flatMap((layer) => corsOf(layer, path));
  const runNext: Next = (error) => {
    const cors = error ? undefined : pending.shift();
    if (cors) void attempt(() => cors(request, response, runNext), done);
    else done();
  };
  runNext();
}

export function guardMiddleware(app: MiddlewareApp, pass: Passage): void {
  app.use((request, response, next) => {
    if (isPreflight(request)) return next();
    const restore = keepReadable(request);
    pass(request, response as PlatformResponse, (error) => {
      restore?.();
      if (error) addCorsHeaders(app, request, response, () => next(error));
      else next();
    });
  });
  // Body parsers and routes are in place by now, and this goes ahead of them all.
  const stack = layersOf(app);
  // On Express 4, a response gets its methods from a layer.
  const init = stack.findIndex((layer) => 'handle' in layer && layer.handle.name === 'expressInit');
  stack.splice(init + 1, 0, ...stack.splice(-1));
}

/** This hook follows every `onRequest` hook, CORS among them, and comes before the body is read. */
export function guardFastify(app: FastifyApp, pass: Passage): void {
  app.addHook('preParsing', (request, reply, _payload, done) =>
    isPreflight(request.raw) ? done() : pass(request, reply, done),
  );
}
