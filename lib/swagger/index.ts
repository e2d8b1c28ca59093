import type { INestApplication } from '@nestjs/common';
import { SwaggerModule, type OpenAPIObject, type SwaggerDocumentOptions } from '@nestjs/swagger';
import { PROBLEM_TYPE, problemDetails } from '../http/refusal.js';
import type { Engine } from '../limiter/engine.js';
import type { RouteList } from '../nest/routes/route-list.js';
import { ENGINE, ROUTE_LIST } from '../nest/tokens.js';
import { routeFinder } from './route-finder.js';
import { describeLimits, PROBLEM_SCHEMA, REFUSAL_SCHEMA, SCHEMA_NAME } from './responses.js';

/**
 * `SwaggerModule.createDocument`, with the limits, the 429 answer and the quota headers added to each
 * limited route. The other answers stay as they are.
 */
export function createRateLimitedDocument(
  app: INestApplication,
  config: Omit<OpenAPIObject, 'paths'>,
  options?: SwaggerDocumentOptions,
): OpenAPIObject {
  const engine = app.get<Engine>(ENGINE);
  const routeList = app.get<RouteList>(ROUTE_LIST);
  const create = (): OpenAPIObject => SwaggerModule.createDocument(app, config, options);
  const findRoute = routeFinder(routeList.table.all, create);
  const isProblem = engine.config.refusal === problemDetails;
  const mediaType = isProblem ? PROBLEM_TYPE : 'application/json';
  const schemas = { [SCHEMA_NAME]: isProblem ? PROBLEM_SCHEMA : REFUSAL_SCHEMA };

  // The 429 is added afterwards, because a declared one makes Swagger drop the default 200.
  const document = create();
  for (const [path, operations] of Object.entries(document.paths)) {
    for (const [method, operation] of Object.entries(operations)) {
      const route = findRoute(path, method);
      const policies = route ? routeList.policiesOf(route) : [];
      const enforced = policies.filter(({ mode }) => mode === 'enforce');
      if (enforced.length === 0) continue;
      describeLimits(operation, enforced, engine.config.headers, mediaType);
      const { components } = document;
      document.components = { ...components, schemas: { ...components?.schemas, ...schemas } };
    }
  }
  return document;
}
