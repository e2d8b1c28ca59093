import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { forThisTest } from '../support/cleanup';
import { startRedis } from '../support/redis.cjs';

it('300,000 organisations with a plan each take under 500 bytes each', async () => {
  const { url } = await forThisTest(startRedis());
  const flags = ['--expose-gc', '--max-old-space-size=256'];
  const program = join(__dirname, 'many-plans.cjs');
  const { stdout } = await promisify(execFile)(process.execPath, [...flags, program, url]);
  expect(Number(stdout)).toBeGreaterThan(100);
  expect(Number(stdout)).toBeLessThan(500);
});
