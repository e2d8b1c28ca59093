import redis from '../test/support/redis.cjs';
import { Contestant } from './contestant.mjs';
import { undisturbed } from './undisturbed.mjs';
import { USUAL_WORK } from './work.mjs';

export const PROFILE_FOLDER = '.cache/bench';

/** Runs one row's contestants against servers of its own, and holds their samples. */
export class Trial {
  servers = [];
  processes = [];
  /** For each contestant's name, one object of figures for each round. */
  samples = {};
  note = undefined;

  constructor(row, pace, profile) {
    this.row = row;
    this.pace = pace;
    this.profile = profile;
    this.work = { ...USUAL_WORK, ...row.work };
  }

  async run() {
    try {
      const { store } = this.work;
      if (store === 'redis') this.servers = [await redis.startRedis()];
      if (store === 'cluster') this.servers = (await redis.startCluster()).masters;
      await this.row.measure(this);
      return this;
    } finally {
      await Promise.all(this.processes.map((contestant) => contestant.stop()));
      await Promise.all(this.servers.map((server) => server.stop()));
    }
  }

  /** Starts a fresh process for each entrant, in a role from child/. */
  async start(role, entrants = this.row.entrants) {
    const nodes = this.servers.map(({ host, port }) => ({ host, port }));
    const contestants = entrants.map((entrant) => {
      const work = { ...this.work, ...entrant.work, nodes };
      return new Contestant({ ...entrant, work }, role, this.nodeFlags(entrant));
    });
    this.processes.push(...contestants);
    await Promise.all(contestants.map(({ loaded }) => loaded));
    for (const contestant of contestants) contestant.started = await contestant.ask('start');
    return contestants;
  }

  nodeFlags(entrant) {
    if (!this.profile || entrant !== this.row.entrants[0]) return [];
    const file = `${this.row.id}.cpuprofile`;
    return ['--cpu-prof', `--cpu-prof-dir=${PROFILE_FOLDER}`, `--cpu-prof-name=${file}`];
  }

  record({ name }, sample) {
    (this.samples[name] ??= []).push(sample);
  }

  /** Each round starts with another contestant, so that drift falls on all alike. */
  async interleave(contestants, rounds, takeSample) {
    for (let round = 0; round < rounds; round++) {
      for (let turn = 0; turn < contestants.length; turn++) {
        const contestant = contestants[(round + turn) % contestants.length];
        this.record(contestant, await takeSample(contestant));
      }
    }
  }

  /** The same after rounds that do not count: a pause, or a timer's first run, recompiles code. */
  async interleaveWhenSteady(contestants, rounds, takeSample) {
    await this.interleave(contestants, this.pace.warmUpRounds, takeSample);
    this.samples = {};
    for (const contestant of contestants) contestant.commands = {};
    await this.interleave(contestants, rounds, (contestant) =>
      undisturbed(this.pace.attempts, () => takeSample(contestant)),
    );
  }

  /** Runs `load`, which gives { count, elapsedMs, cpu }, and works out the cost of each call. */
  async meter(contestant, load) {
    const before = await this.redisUsage();
    const { count, elapsedMs, cpu } = await load();
    const after = await this.redisUsage();
    let scriptCalls = 0;
    for (const [command, { calls, usec }] of Object.entries(after.commands)) {
      const earlier = before.commands[command] ?? { calls: 0, usec: 0 };
      const total = (contestant.commands[command] ??= { calls: 0, usec: 0 });
      total.calls += calls - earlier.calls;
      total.usec += usec - earlier.usec;
      if (command.startsWith('eval')) scriptCalls += calls - earlier.calls;
    }
    return {
      rate: (count / elapsedMs) * 1000,
      nodeCpu: cpu / count,
      redisCpu: (after.cpu - before.cpu) / count,
      totalCpu: (cpu + after.cpu - before.cpu) / count,
      redisCalls: (scriptCalls / count) * 1000,
    };
  }

  async redisUsage() {
    const usage = { cpu: 0, commands: {} };
    for (const { admin } of this.work.outage ? [] : this.servers) {
      const info = (await Promise.all([admin.info('commandstats'), admin.info('cpu')])).join('');
      for (const [, seconds] of info.matchAll(/^used_cpu_(?:sys|user):([\d.]+)/gm))
        usage.cpu += seconds * 1e6;
      for (const [, name, calls, usec] of info.matchAll(/^cmdstat_(.+):calls=(\d+),usec=(\d+)/gm)) {
        const total = (usage.commands[name] ??= { calls: 0, usec: 0 });
        total.calls += Number(calls);
        total.usec += Number(usec);
      }
    }
    return usage;
  }
}
