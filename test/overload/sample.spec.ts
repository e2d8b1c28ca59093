import { ADMIN_TOKEN } from '../../sample/admin-token.guard';
import { openShop, rush } from '../../sample/overload/rush';

it("accounts for each request of the sample's rush, and sheds none without the option", async () => {
  const shop = await openShop(false);
  const rows = await rush(await shop.getUrl(), 1).finally(() => shop.close());
  const sent = Object.values(rows).map((row) => row.served + row.shed + row['gave up']);
  expect(sent).toEqual([50, 5, 5, 540]);
  expect(rows.scraper.shed).toBe(0);
  expect(rows.scraper['gave up']).toBeGreaterThan(0);
});

it('counts the shed requests on the admin page, and lists their callers', async () => {
  const shop = await openShop(true);
  try {
    const url = await shop.getUrl();
    // How soon shedding begins depends on what else the machine is doing.
    let rows = await rush(url, 2);
    for (let seconds = 4; rows.scraper.shed === 0 && seconds <= 16; seconds *= 2)
      rows = await rush(url, seconds);
    const stats = await (await fetch(`${url}/rate-limits/api/stats?token=${ADMIN_TOKEN}`)).json();
    const shed = stats.traffic.reduce((sum, point) => sum + point.shed, 0);
    expect(rows.scraper.shed).toBeGreaterThan(0);
    expect(shed).toBeGreaterThanOrEqual(rows.scraper.shed);
    expect(stats.byShed[0]).toMatchObject({ kind: 'ip', label: '127.0.0.1' });
  } finally {
    await shop.close();
  }
}, 90_000);
