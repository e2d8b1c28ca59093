const steps = [];

/** Runs `step` when the current test ends, after the steps that were added later. */
export function afterTest(step) {
  steps.push(step);
}

export async function cleanUp() {
  for (const step of steps.splice(0).reverse()) await step();
}

/** A server from redis.cjs that is stopped when the current test ends. */
export async function forThisTest(starting) {
  const server = await starting;
  afterTest(() => server.stop());
  return server;
}
