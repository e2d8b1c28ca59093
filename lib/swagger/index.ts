import type { INestApplication } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { SwaggerModule, type OpenAPIObject, type SwaggerDocumentOptions } from '@nestjs/swagger';
import { PROBLEM_TYPE, problemDetails } from '../http/refusal.js';
import type { Engine } from '../limiter/engine.js';
import { classesIn } from '../nest/routes/discovery.js';
import type { RouteTable } from '../nest/routes/route-table.js';
import { ENGINE, ROUTES } from '../nest/tokens.js';
import { isLimited, markedDocument } from './limited-operations.js';
import { describeLimits, PROBLEM_SCHEMA, REFUSAL_SCHEMA, SCHEMA_NAME } from './responses.js';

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
  const routes = app.get<RouteTable>(ROUTES);
  // A document is usually made before the app has started.
  routes.scan();
  const create = (): OpenAPIObject => SwaggerModule.createDocument(app, config, options);
  const marked = markedDocument(classesIn(app.get(ModulesContainer)), routes.all, create);
  const isProblem = engine.config.refusal === problemDetails;
  const mediaType = isProblem ? PROBLEM_TYPE : 'application/json';
  const schemas = { [SCHEMA_NAME]: isProblem ? PROBLEM_SCHEMA : REFUSAL_SCHEMA };

  // The 429 is added afterwards, because a declared one makes Swagger drop the default 200.
  const document = create();
  for (const [path, operations] of Object.entries(document.paths)) {
    for (const [method, operation] of Object.entries(operations)) {
      if (!operation?.responses) continue;
      if (engine.edge.length === 0 && !isLimited(Reflect.get(marked.paths[path], method))) continue;
      describeLimits(operation, engine.config.headers, mediaType);
      const { components } = document;
      document.components = { ...components, schemas: { ...components?.schemas, ...schemas } };
    }
  }
  return document;
}
