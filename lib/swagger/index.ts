import type { INestApplication } from '@nestjs/common';
import { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { SwaggerModule, type OpenAPIObject, type SwaggerDocumentOptions } from '@nestjs/swagger';
import { PROBLEM_TYPE, problemDetails } from '../http/refusal.js';
import type { Engine } from '../limiter/engine.js';
import { endpointsIn, findEndpoint } from '../nest/routes/endpoints.js';
import type { RouteTable } from '../nest/routes/route-table.js';
import { ENGINE, ROUTES } from '../nest/tokens.js';
import { describeLimits, PROBLEM_SCHEMA, REFUSAL_SCHEMA, SCHEMA_NAME } from './responses.js';

/** Makes the test of whether the handler of a method and a path has limits. */
function limitedIn(
  app: INestApplication,
  options: SwaggerDocumentOptions | undefined,
): (method: string, path: string) => boolean {
  const routes = app.get<RouteTable>(ROUTES);
  // A document is usually made before the app has started.
  routes.scan();
  const limited = routes.all.filter(({ kind }) => kind === 'http');
  const prefix = options?.ignoreGlobalPrefix ? '' : undefined;
  const platform = app.getHttpAdapter().getType();
  const endpoints = endpointsIn(
    app.get(ModulesContainer),
    app.get(ApplicationConfig),
    platform,
    prefix,
  );
  return (method, path) => {
    const endpoint = findEndpoint(endpoints, { method: method.toUpperCase(), url: path });
    return !!endpoint?.handlers.some(({ type, name }) =>
      limited.some((route) => route.type === type && route.method === name),
    );
  };
}

/**
 * `SwaggerModule.createDocument`, with the 429 answer and the quota headers added to each limited
 * route. The other answers stay as they are.
 */
export function createRateLimitedDocument(
  app: INestApplication,
  config: Omit<OpenAPIObject, 'paths'>,
  options?: SwaggerDocumentOptions,
): OpenAPIObject {
  const engine = app.get<Engine>(ENGINE);
  const isLimited = limitedIn(app, options);
  const isProblem = engine.config.refusal === problemDetails;
  const mediaType = isProblem ? PROBLEM_TYPE : 'application/json';
  const schemas = { [SCHEMA_NAME]: isProblem ? PROBLEM_SCHEMA : REFUSAL_SCHEMA };

  // The 429 is added afterwards, because a declared one makes Swagger drop the default 200.
  const document = SwaggerModule.createDocument(app, config, options);
  for (const [path, operations] of Object.entries(document.paths)) {
    for (const [method, operation] of Object.entries(operations)) {
      if (!operation?.responses || (engine.edge.length === 0 && !isLimited(method, path))) continue;
      describeLimits(operation, engine.config.headers, mediaType);
      const { components } = document;
      document.components = { ...components, schemas: { ...components?.schemas, ...schemas } };
    }
  }
  return document;
}
