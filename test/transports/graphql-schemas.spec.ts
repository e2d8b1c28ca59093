import { readFileSync } from 'node:fs';
import { Scope } from '@nestjs/common';
import {
  Args,
  Field,
  Int,
  ObjectType,
  Query,
  registerEnumType,
  ResolveField,
  Resolver,
} from '@nestjs/graphql';
import { RateLimit } from 'nestjs-sluice';
import { inTurn } from '../support/app';
import { complexity } from './complexity';
import { outcome, SERVERS, startGraphql } from './graphql-app';

@ObjectType()
class Book {
  @Field(() => Int)
  id;
}

@Resolver(() => Book)
class Books {
  @Query(() => [Book], { complexity: ({ args, childComplexity }) => args.first * childComplexity })
  books(@Args('first', { type: () => Int }) first: number) {
    return Array.from({ length: first }, (_, id) => ({ id }));
  }

  @ResolveField(() => Int, { nullable: true })
  @RateLimit({ limit: '3/m' })
  price() {
    return 9;
  }

  @ResolveField(() => Int)
  pages() {
    return 100;
  }
}

@Resolver()
class Greeter {
  @Query(() => String)
  @RateLimit({ limit: '1/m' })
  hello() {
    return 'hi';
  }
}

enum Order {
  newest,
  oldest,
}
registerEnumType(Order, { name: 'Order' });

@Resolver()
class Shelves {
  @Query(() => Int)
  @RateLimit({ limit: '9/m', cost: complexity })
  shelf(@Args('order', { type: () => Order }) order: number) {
    return order;
  }
}

@Resolver(() => Book)
class Covers {
  @ResolveField(() => Int, { nullable: true })
  @RateLimit({ limit: { concurrent: 2 } })
  async cover() {
    await new Promise(setImmediate);
    return 1;
  }
}

@Resolver('Author')
class Authors {
  @Query('author')
  @RateLimit({ limit: '2/m' })
  find() {
    return {};
  }

  @ResolveField('name')
  @RateLimit({ limit: '1/m' })
  nameOf() {
    return 'Homer';
  }
}

describe.each(SERVERS)('$driver on $platform', (server) => {
  const startBooks = (fieldResolverEnhancers, options = {}) =>
    startGraphql({ ...server, providers: [Books], graphql: { fieldResolverEnhancers } }, options);

  describe.each([[['guards']], [['interceptors']], [['guards', 'interceptors', 'filters']]])(
    'with the field enhancers %j',
    (enhancers) => {
      it('charges a limited field once for each parent', async () => {
        const { ask, logs } = await startBooks(enhancers);
        const { body, headers } = await ask('{ books(first: 5) { price } }');
        expect(body.data.books.map(({ price }) => price)).toEqual([9, 9, 9, null, null]);
        expect(body.errors[0].extensions).toMatchObject({ code: 'RATE_LIMITED', retryAfter: 60 });
        expect(headers['retry-after']).toBe('60');
        expect(logs.filter((line) => line.startsWith('error'))).toEqual([]);
      });

      it('does not charge a global policy for nested fields', async () => {
        const options = { policies: { api: { limit: '2/m' } }, global: 'api' };
        const { ask } = await startBooks(enhancers, options);
        const answers = await inTurn(3, () => ask('{ books(first: 1) { price pages } }'));
        expect(answers.map(outcome)).toEqual(['ok', 'ok', 'RATE_LIMITED']);
      });
    },
  );

  it('stops start-up when a limit on a field resolver would never run', async () => {
    await expect(startBooks(undefined)).rejects.toThrow(
      /Books\.price would never run\. Add fieldResolverEnhancers: \['guards'\]/,
    );
  });

  it('needs interceptors for a concurrency limit on a field', async () => {
    const start = (fieldResolverEnhancers) =>
      startGraphql({ ...server, providers: [Books, Covers], graphql: { fieldResolverEnhancers } });
    await expect(start(['guards'])).rejects.toThrow(/Covers\.cover.*\['guards','interceptors'\]/);
    const { ask } = await start(['interceptors']);
    for (const { body } of await inTurn(2, () => ask('{ books(first: 3) { cover } }')))
      expect(body.data.books.map(({ cover }) => cover)).toEqual([1, 1, null]);
  });

  it('limits a request-scoped resolver', async () => {
    const providers = [{ provide: Greeter, useClass: Greeter, scope: Scope.REQUEST }];
    const { ask } = await startGraphql({ ...server, providers });
    expect((await inTurn(2, () => ask('{ hello }'))).map(outcome)).toEqual(['ok', 'RATE_LIMITED']);
  });

  it('limits a schema-first query and field', async () => {
    const typeDefs = 'type Author { name: String } type Query { author: Author }';
    const { ask } = await startGraphql({
      ...server,
      providers: [Authors],
      graphql: { autoSchemaFile: undefined, typeDefs, fieldResolverEnhancers: ['guards'] },
    });
    const answers = await inTurn(3, () => ask('{ author { name } }'));
    expect(answers.map(outcome)).toEqual(['ok', 'RATE_LIMITED', 'RATE_LIMITED']);
    expect(answers.map(({ body }) => body.data.author)).toEqual([
      { name: 'Homer' },
      { name: null },
      null,
    ]);
  });

  it('limits a resolver that a factory makes', async () => {
    const providers = [{ provide: Greeter, useFactory: () => new Greeter() }];
    const { ask } = await startGraphql({ ...server, providers });
    expect((await inTurn(2, () => ask('{ hello }'))).map(outcome)).toEqual(['ok', 'RATE_LIMITED']);
  });

  it('prices a query whose variable has another value inside the server', async () => {
    const { post } = await startGraphql({ ...server, providers: [Shelves] });
    const query = 'query ($order: Order!) { shelf(order: $order) }';
    await post({ query, variables: { order: 'oldest' } })
      .expect({ data: { shelf: Order.oldest } })
      .expect('x-ratelimit-remaining', '8');
  });

  it('charges by query complexity, through variables, fragments and aliases', async () => {
    const options = { policies: { points: { limit: '50/m', cost: complexity } }, global: 'points' };
    const { post } = await startBooks(['guards'], options);
    const query = `query ($first: Int!) { many: books(first: $first) { ...parts } books(first: 3) { id } }
      fragment parts on Book { id pages }`;
    const first = await post({ query, variables: { first: 20 } });
    expect(outcome(first)).toBe('ok');
    expect(first.headers['x-ratelimit-remaining']).toBe(String(50 - 20 * 2 - 3));
    expect(outcome(await post({ query, variables: { first: 4 } }))).toBe('RATE_LIMITED');
  });
});

it('documents the complexity recipe as it is tested', () => {
  const read = (path) => readFileSync(`${__dirname}/${path}`, 'utf8');
  expect(read('../../docs/transports.md')).toContain(read('complexity.ts'));
});
