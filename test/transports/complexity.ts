import type { ExecutionContext } from '@nestjs/common';
import { GqlExecutionContext } from '@nestjs/graphql';
import { Kind, TypeInfo, ValidationContext, type GraphQLResolveInfo } from 'graphql';
import {
  createComplexityRule,
  fieldExtensionsEstimator,
  simpleEstimator,
} from 'graphql-query-complexity';

const createMeter = createComplexityRule({
  maximumComplexity: Infinity,
  estimators: [fieldExtensionsEstimator(), simpleEstimator({ defaultComplexity: 1 })],
});

/** The complexity of one root field and all that is selected below it. */
export function complexity(_request: unknown, context: ExecutionContext): number {
  if (context.getType<string>() !== 'graphql') return 1;
  const info = GqlExecutionContext.create(context).getInfo<GraphQLResolveInfo>();
  const fragments = { kind: Kind.DOCUMENT, definitions: Object.values(info.fragments) } as const;
  const meter = createMeter(
    new ValidationContext(info.schema, fragments, new TypeInfo(info.schema), (error) => {
      throw error;
    }),
  );
  // These are parsed already. getComplexity() would parse them again, and fail on a numeric enum.
  meter.variableValues = info.variableValues;
  const selectionSet = { kind: Kind.SELECTION_SET, selections: info.fieldNodes } as const;
  return meter.nodeComplexity({ ...info.operation, selectionSet }, info.parentType);
}
