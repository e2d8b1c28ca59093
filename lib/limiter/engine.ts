import { AlgorithmCatalog } from '../algorithms/algorithm-catalog.js';
import { Callers } from '../callers/callers.js';
import { PlanLookup } from '../callers/plan-lookup.js';
import { ClientAddresses, type Trust } from '../http/client-address.js';
import type { Algorithm } from '../model/algorithm.js';
import { Shedder, type ShedderObserver } from '../overload/shedder.js';
import type { Binding } from '../policy/binding.js';
import { History } from '../policy/history.js';
import { LiveSettings } from '../policy/live-settings.js';
import type { PolicyOptions } from '../policy/policy-options.js';
import { PolicyRegistry } from '../policy/policy-registry.js';
import { createBackend } from '../stores/backend.js';
import type { StoreObserver } from '../stores/store.js';
import { BatchStats } from '../telemetry/batch-stats.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { occasionalWarning, warnOfFailure, type Log } from '../util/log.js';
import type { Config } from './options/config.js';
import { bindOption, requireVerifiedKeys } from './options/requirements.js';
import { CheckFactory } from './request/check-factory.js';
import { Ledger } from './request/ledger.js';
import { Recorder } from './request/recorder.js';
import { NearLimitWatch } from './streams/near-limit.js';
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

function createRegistry(config: Config, algorithms: readonly Algorithm[]): PolicyRegistry {
  const registry = new PolicyRegistry(new AlgorithmCatalog(algorithms), config.outage, (policy) =>
    requireVerifiedKeys(policy, config.identify),
  );
  for (const [name, options] of Object.entries(config.policies))
    registry.add(name, options as PolicyOptions, `policies.${name}`, false);
  return registry;
}

/** Builds, starts and stops the parts of one limiter. A class declares only the parts that it uses. */
export class Engine {
  readonly log = this.host.log;
  /** Throttled, for warnings that a request can cause. */
  readonly warn = occasionalWarning(this.log);
  readonly events = new EventStreams(this.log);

  readonly registry = createRegistry(this.config, this.host.algorithms);
  readonly edge: readonly Binding[] = bindOption('edge', this.registry, this.config);
  readonly global: readonly Binding[] = bindOption('global', this.registry, this.config);

  private readonly observer = this.storeObserver();
  private readonly backend = createBackend(
    this.config,
    this.registry.catalog,
    this.observer,
    this.log,
  );
  readonly counters = this.backend.counters;
  readonly store = this.backend.store;
  readonly fleet = this.backend.fleet;
  readonly clock = this.fleet.clock;

  readonly callers = new Callers(this.config, this.clock, this.log);
  readonly plans = new PlanLookup(this.callers, this.counters);
  readonly addresses = new ClientAddresses(
    () => this.config.trustProxy ?? this.host.platformTrust(),
    this.callers,
    this.log,
  );

  readonly telemetry = new Telemetry(
    this.config.telemetry,
    this.fleet,
    this.observer.batches,
    (id) => this.callers.accounts.latestOf(id)?.account.org,
  );
  readonly nearLimit = new NearLimitWatch(this.store, this.counters, this.clock, this.warn);
  readonly recorder = new Recorder(this.telemetry, this.events, this.callers, this.nearLimit);
  readonly checkFactory = new CheckFactory(this.config, this.counters, this.callers, this.plans);
  readonly ledger = new Ledger(this.store, this.recorder, this.clock, this.warn);
  readonly waitQueues = new WaitQueues(this.clock);

  readonly history = new History(this.fleet.settings, this.clock, this.warn);
  readonly live = new LiveSettings(
    this.registry,
    this.fleet.settings,
    this.history,
    this.log,
    (entry, callerId) => {
      this.events.policyChanged.emitIfObserved(() => ({ policy: entry.name, callerId }));
      this.waitQueues.wakeAll();
    },
  );
  /** Only with the `overload` option. */
  readonly shedder: Shedder | undefined =
    this.config.overload && new Shedder(this.config.overload, this, this.shedderObserver());
  private starting: Promise<void> | undefined;

  constructor(
    readonly config: Config,
    private readonly host: Host,
  ) {
    const { fleet, waitQueues, ledger, warn } = this;
    fleet.events.on('freed', (key, wasReset) => {
      if (wasReset) ledger.slots.dropAfterReset(key).catch(warnOfFailure(warn, 'Freeing a slot'));
      if (wasReset) this.nearLimit.rearmed(key);
      waitQueues.wake(key);
    });
    fleet.events.on('manyFreed', () => waitQueues.wakeAll());
    fleet.events.on('forgotten', (id) => {
      this.callers.refreshes.add(id);
      this.telemetry.forget(id);
    });
    fleet.events.on('refreshed', (id) => {
      this.callers.refreshes.add(id);
      waitQueues.wakeAll();
    });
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
    await this.ledger.slots.close();
    await Promise.all([this.ledger.flush(), this.telemetry.close()]);
    await this.store.close();
    await this.fleet.close();
    this.nearLimit.clear();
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

  private shedderObserver(): ShedderObserver {
    return {
      shed: (caller, event) => {
        if (this.telemetry.enabled) this.telemetry.overload.countShed(caller);
        this.events.shed.emitIfObserved(() => ({ ...event, caller: caller.toInfo() }));
      },
      overloadChanged: (status) => {
        this.events.overload.emit(status);
        if (!status.overloaded) return;
        const what = status.inFlightLimit ? 'the work in flight' : 'the event loop';
        const outcome = status.mode === 'shadow' ? 'would be' : 'are being';
        const warning = `Overloaded: requests have had to wait for ${what}, and some ${outcome} shed.`;
        this.warn(warning, 'overload');
      },
    };
  }
}
