import type { OpenAPIObject } from '@nestjs/swagger';
import type { Route } from '../nest/routes/route.js';

const MARK = 'x-sluice-route';

/**
 * Replaces a route's handler with a marked stand-in, which inherits its name and metadata. The handler
 * itself cannot be marked, since controllers with different limits may share it. Returns the undo.
 */
function mark({ type: { prototype }, method }: Route, index: number): () => void {
  const handler: object = prototype[method];
  const isOwn = Object.hasOwn(prototype, method);
  const standIn = Object.setPrototypeOf(() => {}, handler);
  delete standIn.name;
  Reflect.defineMetadata('swagger/apiExtension', { [MARK]: index }, standIn);
  prototype[method] = standIn;
  return () => {
    if (isOwn) prototype[method] = handler;
    else delete prototype[method];
  };
}

/** Only Swagger knows which handler an operation describes, so we read it from a scratch document. */
export function routeFinder(
  routes: readonly Route[],
  createDocument: () => OpenAPIObject,
): (path: string, method: string) => Route | undefined {
  const httpRoutes = routes.filter(({ kind }) => kind === 'http');
  const undos = httpRoutes.map(mark);
  try {
    const { paths } = createDocument();
    return (path, method) => httpRoutes[Reflect.get(paths[path], method)?.[MARK]];
  } finally {
    for (const undo of undos.reverse()) undo();
  }
}
