// Only Swagger knows which handler an operation describes, so we mark the limited handlers and find
// the marks in a scratch document. Controllers that inherit one handler may differ in their limits,
// so each controller gets a tag, and a handler's mark lists the tags under which it is limited.
import type { OpenAPIObject } from '@nestjs/swagger';
import type { AppClass } from '../nest/routes/discovery.js';
import type { Route } from '../nest/routes/route.js';

const EXTENSIONS = 'swagger/apiExtension';
const TAGS = 'swagger/apiUseTags';
const LIMITED_IN = 'x-sluice-limited-in';

type Mark = { target: object; key: string; value: unknown };

function setMarks(marks: readonly Mark[]): void {
  for (const { key, value, target } of marks) Reflect.defineMetadata(key, value, target);
}

export function markedDocument(
  classes: readonly AppClass[],
  routes: readonly Route[],
  createDocument: () => OpenAPIObject,
): OpenAPIObject {
  const controllers = classes.filter(({ isController }) => isController);
  const tags = new Map(controllers.map(({ type }, index) => [type, `${LIMITED_IN}-${index}`]));
  const limitedIn = new Map<object, unknown[]>();
  for (const { type, method } of routes.filter(({ kind }) => kind === 'http')) {
    const handler: object = type.prototype[method];
    limitedIn.set(handler, [...(limitedIn.get(handler) ?? []), tags.get(type)]);
  }
  const marks: Mark[] = [];
  for (const [target, tag] of tags) marks.push({ target, key: TAGS, value: [tag] });
  for (const [target, own] of limitedIn)
    marks.push({ target, key: EXTENSIONS, value: { [LIMITED_IN]: own } });
  const before = marks.map((one) => ({ ...one, value: Reflect.getMetadata(one.key, one.target) }));
  setMarks(marks);
  try {
    return createDocument();
  } finally {
    setMarks(before);
  }
}

/** @param operation One of a marked document. */
export function isLimited(operation: { tags?: string[]; [LIMITED_IN]?: string[] }): boolean {
  const { tags, [LIMITED_IN]: limitedIn } = operation;
  // The tags of an @ApiOperation() replace the controller's, and then the handler's mark decides.
  const own = tags?.find((tag) => tag.startsWith(LIMITED_IN));
  return limitedIn !== undefined && (own === undefined || limitedIn.includes(own));
}
