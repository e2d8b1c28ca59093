import { AlgorithmCatalog } from '../algorithms/algorithm-catalog.js';
import { Callers } from '../callers/callers.js';
import { requireVerifiedKeys } from '../callers/identify-config.js';
import { PlanLookup } from '../callers/plan-lookup.js';
import { ClientAddresses, type Trust } from '../http/client-address.js';
import type { Algorithm } from '../model/algorithm.js';
import type { Fleet } from '../model/fleet.js';
import { Shedder } from '../overload/shedder.js';
import type { Binding } from '../policy/binding.js';
import { History } from '../policy/history.js';
import { LiveSettings } from '../policy/live-settings.js';
import { PolicyRegistry } from '../policy/policy-registry.js';
import { createBackend, type Backend } from '../stores/backend.js';
import type { CounterTable } from '../stores/counters/counter-table.js';
import type { Store, StoreObserver } from '../stores/store.js';
import { BatchStats } from '../telemetry/batch-stats.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { occasionalWarning, warnOfFailure, type Log, type Warn } from '../util/log.js';
import type { Config } from './options/config.js';
import { bindOption } from './options/requirements.js';
import { CheckFactory } from './request/check-factory.js';
import { Ledger } from './request/ledger.js';
import { Recorder } from './request/recorder.js';
import { NearLimitWatch } from './streams/near-limit.js';
import { overloadReports } from './streams/overload-reports.js';
import { EventStreams } from './streams/rate-limit-events.js';
import { WaitQueues } from './waiting/wait-queues.js';

/** What the framework provides. */
export interface Host {
  readonly log: Log;
  /** The `algorithms` option, with its classes instantiated. */
  readonly algorithms: readonly Algorithm[];
  /** The platform's own trusted proxies, for an app that sets no `trustProxy`. */
  platformTrust(): Trust;
}

/**
 * Builds the parts of one limiter, connects them, and starts and stops them. Only a Nest module and
 * `createLimiter` hold the engine. Every other class takes the parts that it uses.
 */
export class Engine {
  readonly log: Log;
  /** Throttled, for warnings that a request can cause. */
  readonly warn: Warn;
  readonly registry: PolicyRegistry;
  readonly edge: readonly Binding[];
  readonly global: readonly Binding[];
  readonly live: LiveSettings;
  readonly history: History;
  readonly callers: Callers;
  readonly plans: PlanLookup;
  readonly addresses: ClientAddresses;
  readonly counters: CounterTable;
  readonly store: Store;
  readonly fleet: Fleet;
  readonly checkFactory: CheckFactory;
  readonly ledger: Ledger;
  readonly recorder: Recorder;
  readonly events: EventStreams;
  readonly telemetry: Telemetry;
  readonly waitQueues: WaitQueues;
  /** Only with the `overload` option. */
  readonly shedder: Shedder | undefined;
  private readonly backend: Backend;
  private starting: Promise<void> | undefined;

  constructor(
    readonly config: Config,
    { log, algorithms, platformTrust }: Host,
  ) {
    const warn = occasionalWarning(log);
    this.log = log;
    this.warn = warn;
    this.events = new EventStreams(log);

    const catalog = new AlgorithmCatalog(algorithms);
    this.registry = new PolicyRegistry(catalog, config.outage, (place) =>
      requireVerifiedKeys(config.identify, place),
    );
    for (const [name, options] of Object.entries(config.policies))
      this.registry.add(name, options, `policies.${name}`, false);
    this.edge = bindOption('edge', this.registry, config);
    this.global = bindOption('global', this.registry, config);

    const observer = this.storeObserver();
    this.backend = createBackend(config, catalog, observer, log);
    const { counters, store, fleet } = this.backend;
    this.counters = counters;
    this.store = store;
    this.fleet = fleet;

    const { clock } = fleet;
    const callers = new Callers(config, clock, log);
    this.callers = callers;
    this.plans = new PlanLookup(callers, counters);
    this.addresses = new ClientAddresses(() => config.trust ?? platformTrust(), callers, log);

    const nearLimit = new NearLimitWatch(store, counters, clock, warn);
    this.telemetry = new Telemetry(config.telemetry, fleet, observer.batches);
    this.recorder = new Recorder(this.telemetry, this.events, callers, nearLimit);
    this.checkFactory = new CheckFactory(config, counters, callers, this.plans, clock);
    this.ledger = new Ledger(store, this.recorder, clock, warn);
    this.waitQueues = new WaitQueues(clock);
    this.followFleet();

    this.history = new History(fleet.settings, clock, warn);
    this.live = new LiveSettings(this.registry, fleet.settings, this.history, log, (entry, id) => {
      this.events.policyChanged.emitIfObserved(() => ({ policy: entry.name, callerId: id }));
      this.waitQueues.wakeAll();
    });

    const tools = { callers, plans: this.plans, addresses: this.addresses, warn };
    this.shedder =
      config.overload && new Shedder(config.overload, tools, overloadReports(this.events, log));
  }

  /** How many writes wait for Redis to come back. */
  owed(): number {
    return this.backend.owed?.() ?? 0;
  }

  start(): Promise<void> {
    return (this.starting ??= this.startOnce());
  }

  async close(): Promise<void> {
    this.backend.startClosing?.();
    this.waitQueues.close();
    this.shedder?.close();
    this.telemetry.close();
    await this.ledger.slots.close();
    await this.ledger.flush();
    await this.store.close();
    await this.fleet.close();
    this.recorder.clear();
    this.events.close();
  }

  private async startOnce(): Promise<void> {
    const { description } = this.backend;
    this.log.log(
      this.config.enabled ? `Limiting with ${description}.` : 'Rate limiting is turned off.',
    );
    await this.fleet.start();
    // Metrics must start at zero, or an alert rule would miss their first increase.
    for (const { name } of this.registry.all) this.telemetry.statsOf(name);
    this.telemetry.start();
  }

  private storeObserver(): StoreObserver {
    return {
      batches: new BatchStats(),
      statusChanged: (status) => {
        this.events.store.emit(status);
        this.waitQueues.wakeAll();
      },
      reconnected: () => this.ledger.slots.renewAll(),
      entryDropped: (policy) => this.telemetry.statsOf(policy).droppedEntries++,
    };
  }

  private followFleet(): void {
    const { fleet, waitQueues, ledger, warn } = this;
    fleet.events.on('freed', (key, wasReset) => {
      if (wasReset) ledger.slots.dropAfterReset(key).catch(warnOfFailure(warn, 'Freeing a slot'));
      waitQueues.wake(key);
    });
    fleet.events.on('manyFreed', () => waitQueues.wakeAll());
    fleet.events.on('refreshed', (id) => {
      this.callers.refreshes.add(id);
      waitQueues.wakeAll();
    });
  }
}
