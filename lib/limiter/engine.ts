import { AlgorithmCatalog, BUILT_IN_ALGORITHMS } from '../algorithms/algorithm-catalog.js';
import { Callers } from '../callers/callers.js';
import { requireVerifiedKeys } from '../callers/identify-config.js';
import { PlanLookup } from '../callers/plan-lookup.js';
import { ClientAddresses, type Trust } from '../http/client-address.js';
import type { Algorithm } from '../model/algorithm.js';
import { BatchStats } from '../telemetry/batch-stats.js';
import type { Fleet } from '../model/fleet.js';
import { occasionalWarning, warnOfFailure, type Log, type Warn } from '../util/log.js';
import { Shedder } from '../overload/shedder.js';
import type { Binding } from '../policy/binding.js';
import { History } from '../policy/history.js';
import { LiveSettings } from '../policy/live-settings.js';
import { PolicyRegistry } from '../policy/policy-registry.js';
import { createBackend } from '../stores/backend.js';
import type { Store, StoreObserver } from '../stores/store.js';
import type { CounterTable } from '../stores/counters/counter-table.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { EventStreams } from './streams/rate-limit-events.js';
import { Ledger } from './request/ledger.js';
import { overloadReports } from './streams/overload-reports.js';
import { Recorder } from './request/recorder.js';
import { bindEverywhere } from './options/requirements.js';
import type { Config } from './options/config.js';
import { WaitQueues } from './waiting/wait-queues.js';

/** The parts of one limiter. */
export interface Engine {
  enabled: boolean;
  readonly config: Config;
  readonly log: Log;
  /** For what a request can cause, and so must not fill the log. */
  readonly warn: Warn;
  readonly registry: PolicyRegistry;
  readonly edge: readonly Binding[];
  readonly global: readonly Binding[];
  readonly callers: Callers;
  readonly plans: PlanLookup;
  readonly addresses: ClientAddresses;
  readonly counters: CounterTable;
  readonly store: Store;
  readonly fleet: Fleet;
  readonly ledger: Ledger;
  readonly recorder: Recorder;
  readonly live: LiveSettings;
  readonly history: History;
  readonly events: EventStreams;
  readonly telemetry: Telemetry;
  readonly waitQueues: WaitQueues;
  /** There is none without the `overload` option. */
  readonly shedder: Shedder | undefined;
  /** The entries in the journal. */
  owed(): number;
  start(): Promise<void>;
  close(): Promise<void>;
}

/** What a framework brings to a limiter. */
export interface Surroundings {
  readonly log: Log;
  /** Those of the config, with the classes built. */
  readonly algorithms: readonly Algorithm[];
  /** For config that name no proxies. */
  platformTrust(): Trust;
}

/** Assembles a limiter. It does nothing until it is started. */
export function createEngine(config: Config, surroundings: Surroundings): Engine {
  const { log, algorithms, platformTrust } = surroundings;
  const builtIn = BUILT_IN_ALGORITHMS.map((BuiltIn) => new BuiltIn());
  const catalog = new AlgorithmCatalog(builtIn, algorithms);
  const registry = new PolicyRegistry(catalog, config.outage, (place) =>
    requireVerifiedKeys(config.identify, place),
  );
  for (const [name, options] of Object.entries(config.policies))
    registry.add(name, options, `policies.${name}`, false);
  const { edge, global } = bindEverywhere(registry, config);

  const warn = occasionalWarning(log);
  const events = new EventStreams(log);
  const observer: StoreObserver = {
    batches: new BatchStats(),
    statusChanged: (status) => {
      events.store.emit(status);
      waitQueues.wakeAll();
    },
    reconnected: () => ledger.slots.renewAll(),
    entryDropped: (policy) => telemetry.statsOf(policy).droppedEntries++,
  };
  const backend = createBackend(config, catalog, observer, log);
  const { counters, store, fleet } = backend;
  const telemetry = new Telemetry(config.telemetry, fleet, observer.batches);
  const callers = new Callers(config, fleet.clock, log);
  const recorder = new Recorder(telemetry, events, callers, store, counters, fleet.clock, warn);
  const ledger = new Ledger(store, recorder, fleet.clock, warn);
  const waitQueues = new WaitQueues(fleet.clock);
  fleet.onFreed((key, wasReset) => {
    if (wasReset) ledger.slots.wasReset(key).catch(warnOfFailure(warn, 'Freeing a slot'));
    waitQueues.wake(key);
  });
  fleet.onManyFreed(() => waitQueues.wakeAll());
  fleet.onRefreshed((id) => {
    callers.refreshes.add(id);
    waitQueues.wakeAll();
  });
  const history = new History(fleet.settings, fleet.clock, warn);
  const live = new LiveSettings(registry, fleet.settings, history, log, ({ name }, callerId) => {
    if (events.policyChanged.observed) events.policyChanged.emit({ policy: name, callerId });
    waitQueues.wakeAll();
  });
  const addresses = new ClientAddresses(() => config.trust ?? platformTrust(), callers, log);
  const plans = new PlanLookup(callers, counters);
  const shedder =
    config.overload &&
    new Shedder(
      config.overload,
      { callers, terms: plans, addresses, warn },
      overloadReports(events, log),
    );

  let starting: Promise<void> | undefined;
  async function start(): Promise<void> {
    log.log(
      config.enabled ? `Limiting with ${backend.description}.` : 'Rate limiting is turned off.',
    );
    await fleet.start();
    // A counter that is first seen above zero would hide its first increase from an alert rule.
    for (const { name } of registry.all) telemetry.statsOf(name);
    telemetry.start();
  }

  async function close(): Promise<void> {
    backend.hurry?.();
    waitQueues.close();
    shedder?.close();
    telemetry.close();
    await ledger.slots.close();
    await ledger.corrected();
    await store.close();
    await fleet.close();
    recorder.clear();
    events.close();
  }

  return {
    enabled: config.enabled,
    config,
    log,
    warn,
    registry,
    edge,
    global,
    callers,
    plans,
    addresses,
    counters,
    store,
    fleet,
    ledger,
    recorder,
    live,
    history,
    events,
    telemetry,
    waitQueues,
    shedder,
    owed: () => backend.owed?.() ?? 0,
    start: () => (starting ??= start()),
    close,
  };
}
