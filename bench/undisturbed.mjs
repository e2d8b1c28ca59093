import { readFileSync } from 'node:fs';

const MAX_STOLEN_SHARE = 0.03;
const TICK_MS = 10;

/** How long the host of a virtual machine has kept its cores from it. Only Linux says. */
function stolenMs() {
  if (process.platform !== 'linux') return 0;
  return Number(readFileSync('/proc/stat', 'utf8').split(/\s+/)[8]) * TICK_MS;
}

/** Takes a sample again if the host took the cores away meanwhile, whatever its figures were. */
export async function undisturbed(attempts, takeSample) {
  for (let attempt = 1; ; attempt++) {
    const [stolen, start] = [stolenMs(), performance.now()];
    const sample = await takeSample();
    const share = (stolenMs() - stolen) / (performance.now() - start);
    if (share <= MAX_STOLEN_SHARE || attempt === attempts) return sample;
  }
}
