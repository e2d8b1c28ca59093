import { AlgorithmCatalog, BUILT_IN_ALGORITHMS } from '../algorithms/algorithm-catalog.js';
import { Callers } from '../callers/callers.js';
import { requireVerifiedKeys } from '../callers/identify-config.js';
import { TermsFinder } from '../callers/plan-lookup.js';
import { ClientAddresses, type Trust } from '../http/client-address.js';
import type { Algorithm } from '../model/algorithm.js';
import { BatchLog } from '../telemetry/batch-stats.js';
import type { Coordinator, StoreObserver } from '../model/fleet.js';
import { occasionalWarning, warnOfFailure, type Log, type Warn } from '../util/log.js';
import { Shedder } from '../overload/shedder.js';
import type { Binding } from '../policy/binding.js';
import { History } from '../policy/history.js';
import { LiveSettings } from '../policy/live-settings.js';
import { PolicyRegistry } from '../policy/policy-registry.js';
import { createBackend } from '../stores/backend.js';
import type { Store } from '../stores/store.js';
import type { CounterTable } from '../stores/counters/counter-table.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { EventStreams } from './streams/rate-limit-events.js';
import { Ledger } from './request/ledger.js';
import { overloadReports } from './streams/overload-reports.js';
import { Recorder } from './request/recorder.js';
import { bindEverywhere } from './options/requirements.js';
import type { Settings } from './options/config.js';
import { WaitQueues } from './waiting/wait-queues.js';

/** The parts of one limiter. */
export interface Engine {
  enabled: boolean;
  readonly settings: Settings;
  readonly log: Log;
  /** For what a request can cause, and so must not fill the log. */
  readonly warn: Warn;
  readonly registry: PolicyRegistry;
  readonly edge: readonly Binding[];
  readonly global: readonly Binding[];
  readonly callers: Callers;
  readonly terms: TermsFinder;
  readonly addresses: ClientAddresses;
  readonly counters: CounterTable;
  readonly store: Store;
  readonly coordinator: Coordinator;
  readonly ledger: Ledger;
  readonly recorder: Recorder;
  readonly live: LiveSettings;
  readonly history: History;
  readonly events: EventStreams;
  readonly telemetry: Telemetry;
  readonly queues: WaitQueues;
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
  /** Those of the settings, with the classes built. */
  readonly algorithms: readonly Algorithm[];
  /** For settings that name no proxies. */
  platformTrust(): Trust;
}

/** Assembles a limiter. It does nothing until it is started. */
export function createEngine(settings: Settings, surroundings: Surroundings): Engine {
  const { log, algorithms, platformTrust } = surroundings;
  const builtIn = BUILT_IN_ALGORITHMS.map((BuiltIn) => new BuiltIn());
  const catalog = new AlgorithmCatalog(builtIn, algorithms);
  const registry = new PolicyRegistry(catalog, settings.outage, (place) =>
    requireVerifiedKeys(settings.identify, place),
  );
  for (const [name, options] of Object.entries(settings.policies))
    registry.add(name, options, `policies.${name}`, false);
  const { edge, global } = bindEverywhere(registry, settings);

  const warn = occasionalWarning(log);
  const events = new EventStreams(log);
  const observer: StoreObserver = {
    batches: new BatchLog(),
    statusChanged: (status) => {
      events.store.emit(status);
      queues.wakeAll();
    },
    reconnected: () => ledger.slots.renewAll(),
    entryDropped: (policy) => telemetry.tallyOf(policy).droppedEntries++,
  };
  const backend = createBackend(settings, catalog, observer, log);
  const { counters, store, coordinator } = backend;
  const telemetry = new Telemetry(settings.telemetry, coordinator, observer.batches);
  const callers = new Callers(settings, coordinator.clock, log);
  const recorder = new Recorder(
    telemetry,
    events,
    callers,
    store,
    counters,
    coordinator.clock,
    warn,
  );
  const ledger = new Ledger(store, recorder, coordinator.clock, warn);
  const queues = new WaitQueues(coordinator.clock);
  coordinator.onFreed((key, wasReset) => {
    if (wasReset) ledger.slots.wasReset(key).catch(warnOfFailure(warn, 'Freeing a slot'));
    queues.wake(key);
  });
  coordinator.onManyFreed(() => queues.wakeAll());
  coordinator.onRefreshed((id) => {
    callers.refreshes.add(id);
    queues.wakeAll();
  });
  const history = new History(coordinator.settings, coordinator.clock, warn);
  const live = new LiveSettings(
    registry,
    coordinator.settings,
    history,
    log,
    ({ name }, callerId) => {
      if (events.policyChanged.observed) events.policyChanged.emit({ policy: name, callerId });
      queues.wakeAll();
    },
  );
  const addresses = new ClientAddresses(() => settings.trust ?? platformTrust(), callers, log);
  const terms = new TermsFinder(callers, counters);
  const shedder =
    settings.overload &&
    new Shedder(
      settings.overload,
      { callers, terms, addresses, warn },
      overloadReports(events, log),
    );

  let starting: Promise<void> | undefined;
  async function start(): Promise<void> {
    log.log(
      settings.enabled ? `Limiting with ${backend.description}.` : 'Rate limiting is turned off.',
    );
    await coordinator.start();
    // A counter that is first seen above zero would hide its first increase from an alert rule.
    for (const { name } of registry.all) telemetry.tallyOf(name);
    telemetry.start();
  }

  async function close(): Promise<void> {
    backend.hurry?.();
    queues.close();
    shedder?.close();
    telemetry.close();
    await ledger.slots.close();
    await ledger.corrected();
    await store.close();
    await coordinator.close();
    recorder.clear();
    events.close();
  }

  return {
    enabled: settings.enabled,
    settings,
    log,
    warn,
    registry,
    edge,
    global,
    callers,
    terms,
    addresses,
    counters,
    store,
    coordinator,
    ledger,
    recorder,
    live,
    history,
    events,
    telemetry,
    queues,
    shedder,
    owed: () => backend.owed?.() ?? 0,
    start: () => (starting ??= start()),
    close,
  };
}
