import type { INestApplication } from '@nestjs/common';
import { SwaggerModule, type OpenAPIObject, type SwaggerDocumentOptions } from '@nestjs/swagger';
import type { RouteTable } from '../nest/routes/route-table.js';
import type { Settings } from '../nest/settings.js';
import { ROUTES, SETTINGS } from '../nest/tokens.js';
import { describeLimits, REFUSAL_SCHEMA, SCHEMA_NAME, type Operation } from './responses.js';

const EXTENSIONS = 'swagger/apiExtension';
const MARK = 'x-sluice-limited';

/** Runs `create` with each handler marked. A declared 429 would make Swagger drop the default 200. */
function withMarks<Result>(handlers: readonly object[], create: () => Result): Result {
  const before = handlers.map(
    (handler) => Reflect.getMetadata(EXTENSIONS, handler) as object | undefined,
  );
  handlers.forEach((handler, index) =>
    Reflect.defineMetadata(EXTENSIONS, { ...before[index], [MARK]: true }, handler),
  );
  try {
    return create();
  } finally {
    handlers.forEach((handler, index) =>
      Reflect.defineMetadata(EXTENSIONS, before[index], handler),
    );
  }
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
  const routes = app.get<RouteTable>(ROUTES, { strict: false });
  const { headers } = app.get<Settings>(SETTINGS, { strict: false });
  const limited = routes.all
    .filter(({ kind, uses }) => kind === 'http' && uses.length > 0)
    .map(({ handler }) => handler);
  const document = withMarks(limited, () => SwaggerModule.createDocument(app, config, options));

  const operations = Object.values(document.paths).flatMap(
    (path) => Object.values(path) as (Operation & { [MARK]?: true })[],
  );
  for (const operation of operations.filter(
    ({ responses, [MARK]: marked }) => responses && (marked || routes.edge.length > 0),
  )) {
    delete operation[MARK];
    describeLimits(operation, headers);
    document.components = {
      ...document.components,
      schemas: { ...document.components?.schemas, [SCHEMA_NAME]: REFUSAL_SCHEMA },
    };
  }
  return document;
}
