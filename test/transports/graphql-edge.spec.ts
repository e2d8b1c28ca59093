import { Int, Query, Resolver } from '@nestjs/graphql';
import { inTurn } from '../support/app';
import { aliases, outcome, SERVERS, startGraphql } from './graphql-app';

@Resolver()
class Shop {
  @Query(() => Int, { nullable: true })
  stock() {
    return 1;
  }

  @Query(() => Int, { nullable: true })
  broken() {
    throw new Error('Broken');
  }
}

describe.each(SERVERS)('a policy in both edge and global, with $driver on $platform', (server) => {
  const start = (api) =>
    startGraphql(
      { ...server, providers: [Shop] },
      { policies: { api }, edge: 'api', global: 'api' },
    );

  it('is charged once for each root field', async () => {
    const { ask } = await start({ limit: '4/m' });
    await ask('{ stock }').expect('x-ratelimit-remaining', '3');
    expect(outcome(await ask(aliases(3, 'stock')))).toBe('ok');
    await ask('{ stock }').expect(429);
  });

  it('takes one slot, and frees it', async () => {
    const { ask } = await start({ limit: { concurrent: 1 } });
    expect((await inTurn(2, () => ask('{ stock }'))).map(outcome)).toEqual(['ok', 'ok']);
  });

  it('counts a resolver that throws as one failure', async () => {
    const { ask } = await start({ limit: '2/m', count: 'failures' });
    expect(outcome(await ask('{ stock }'))).toBe('ok');
    for (const { body } of await inTurn(2, () => ask('{ broken }')))
      expect(body.errors[0].message).toBe('Broken');
    await ask('{ stock }').expect(429);
  });
});
