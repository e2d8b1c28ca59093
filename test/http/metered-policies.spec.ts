import { RateLimit } from 'nestjs-sluice';
import { controllerWith, PAIRS, serve } from '../support/routes';

const NAMES = ['flood', 'requests', 'tokens', 'images'];
const reserve = () => 4000;

describe.each(PAIRS)('a settlement on $platform with $store', (setup) => {
  /** One policy each at the edge, everywhere, on the class and on the method. Gives what each holds. */
  async function usedAfter(actualCost, costs, modes = {}) {
    const policies = Object.fromEntries(
      [...NAMES, 'other'].map((name) => [
        name,
        { limit: '10000/h', cost: costs[name], mode: modes[name] },
      ]),
    );
    const handler = (_request, decision) =>
      limiter.settle(decision, actualCost).catch(({ message }) => message);
    const routes = controllerWith(
      { route: RateLimit('images') },
      { onClass: RateLimit('tokens'), handler },
    );
    const { get, limiter } = await serve(setup, routes, {
      policies,
      edge: 'flood',
      global: 'requests',
    });
    const { text } = await get('/route').expect(200);
    const peeks = await Promise.all(NAMES.map((name) => limiter.peek(name, { ip: '127.0.0.1' })));
    return [...peeks.map(({ remaining }) => 10_000 - remaining), text].filter(
      (part) => part !== '',
    );
  }

  it.each([
    ['every cost function', { tokens: reserve, images: reserve }, [1, 1, 700, 700]],
    ['inherited ones', { flood: reserve, requests: reserve, images: 5 }, [700, 700, 1, 5]],
    ['else every stated cost', { requests: 5, tokens: 5 }, [1, 700, 700, 1]],
    ['else the nearest', {}, [1, 1, 1, 700]],
  ])('reaches %s', async (_name, costs, used) => {
    expect(await usedAfter(700, costs)).toEqual(used);
  });

  it('is not taken from an enforced policy by a shadow one', async () => {
    const costs = { tokens: 4000, images: reserve };
    expect(await usedAfter(700, costs, { images: 'shadow' })).toEqual([1, 1, 700, 700]);
  });

  it('refuses one number for costs in different units, and shows the form with names', async () => {
    const costs = { tokens: reserve, images: () => 12 };
    const error = expect.stringContaining('Write { tokens: …, images: … }.');
    expect(await usedAfter(100, costs)).toEqual([1, 1, 4000, 12, error]);
    expect(await usedAfter(0, costs)).toEqual([1, 1, 0, 0]);
  });

  it('gives each policy that it names a cost of its own', async () => {
    expect(await usedAfter({ tokens: 700, images: '2' }, { tokens: reserve })).toEqual([
      1, 1, 700, 2,
    ]);
  });

  it.each([
    [{ tokens: 700, imags: 2 }, "Did you mean 'images'?"],
    [{ tokens: 700, other: 2 }, 'not among those of this decision'],
    [{ tokens: 700, images: -2 }, "The actual cost under 'images' is -2"],
    [{}, 'name at least one policy'],
  ])('of %j throws, and changes nothing', async (actualCost, message) => {
    expect(await usedAfter(actualCost, { tokens: reserve })).toEqual([
      1,
      1,
      4000,
      1,
      expect.stringContaining(message),
    ]);
  });
});
