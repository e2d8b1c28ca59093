import { Query, Resolver } from '@nestjs/graphql';
import { RateLimit } from 'nestjs-sluice';
import { PROVERBS } from './proverbs.js';

@Resolver()
export class ProverbsResolver {
  /** It costs two requests of the caller's plan, and so does each alias of it. */
  @RateLimit('api', { cost: 2 })
  @Query(() => [String])
  proverbs(): string[] {
    return PROVERBS;
  }
}
