import type { ExecutionContext } from '@nestjs/common';
import { GqlExecutionContext } from '@nestjs/graphql';
import { Kind, type GraphQLResolveInfo } from 'graphql';
import { fieldExtensionsEstimator, getComplexity, simpleEstimator } from 'graphql-query-complexity';

/** The complexity of one root field and all that is selected below it. */
export function complexity(_request: unknown, context: ExecutionContext): number {
  if (context.getType<string>() !== 'graphql') return 1;
  const info = GqlExecutionContext.create(context).getInfo<GraphQLResolveInfo>();
  const selectionSet = { kind: Kind.SELECTION_SET, selections: info.fieldNodes } as const;
  return getComplexity({
    schema: info.schema,
    query: {
      kind: Kind.DOCUMENT,
      definitions: [{ ...info.operation, selectionSet }, ...Object.values(info.fragments)],
    },
    variables: info.variableValues,
    estimators: [fieldExtensionsEstimator(), simpleEstimator({ defaultComplexity: 1 })],
  });
}
