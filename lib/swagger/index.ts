import type { INestApplication } from '@nestjs/common';
import { SwaggerModule, type OpenAPIObject, type SwaggerDocumentOptions } from '@nestjs/swagger';
import { PROBLEM_TYPE, problemDetails } from '../http/refusal-body.js';
import type { Engine } from '../limiter/engine.js';
import type { RouteTable } from '../nest/routes/route-table.js';
import { ENGINE, ROUTES } from '../nest/tokens.js';
import { findLimitedOperations, operationsOf } from './operations.js';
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
  const routes = app.get<RouteTable>(ROUTES, { strict: false });
  const engine = app.get<Engine>(ENGINE, { strict: false });
  // A document is usually made before the app has started.
  routes.scan();
  // The answer is added afterwards, because a declared 429 makes Swagger drop the default 200.
  const document = SwaggerModule.createDocument(app, config, options);
  const limited =
    engine.edge.length > 0 ? undefined : findLimitedOperations(app, routes.all, config, options);
  const isProblem = engine.config.refusal === problemDetails;

  for (const [key, operation] of operationsOf(document)) {
    if (limited && !limited.has(key)) continue;
    describeLimits(operation, engine.config.headers, isProblem ? PROBLEM_TYPE : 'application/json');
    document.components = {
      ...document.components,
      schemas: {
        ...document.components?.schemas,
        [SCHEMA_NAME]: isProblem ? PROBLEM_SCHEMA : REFUSAL_SCHEMA,
      },
    };
  }
  return document;
}
