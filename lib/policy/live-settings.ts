import { MAX_SETTINGS, type SettingWrite, type SharedSettings } from '../model/fleet.js';
import { detached, type Identity } from '../model/identity.js';
import { causeOf, mistake, RateLimitStoreError, redisDidNot } from '../util/errors.js';
import { occasionalWarning, type Log, type Warn } from '../util/log.js';
import { ignore } from '../util/maybe-promise.js';
import { checkChanges, difference } from './changes.js';
import { overrideAt, type ChangeOptions, type History, type OverrideState } from './history.js';
import { limitText } from './plan.js';
import type { PolicyEntry } from './policy-entry.js';
import type { PolicyChanges } from './policy-options.js';
import type { PolicyRegistry } from './policy-registry.js';

const MAX_VALUE_LENGTH = 256_000;
const MAX_CONFLICTS = 100;
/** `policy <name>`, or `override <caller's id> <name>`. An id has no space, but a name may. */
const FIELD = /^(?:policy|override (\S+)) (.*)$/s;

function parseChanges(stored = '{}'): PolicyChanges {
  return checkChanges(JSON.parse(stored), 'The stored change');
}

/** A stored value that is not valid must not stand in the way of a new change. */
function changesOrNone(stored: string | undefined): PolicyChanges {
  try {
    return parseChanges(stored);
  } catch {
    return {};
  }
}

/** Stores live changes and overrides, and applies those of every instance to the registry. */
export class LiveSettings {
  private readonly warn: Warn;
  /** This instance changes policies one at a time, so that it conflicts only with other instances. */
  private queue: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly registry: PolicyRegistry,
    private readonly settings: SharedSettings,
    private readonly history: History,
    log: Log,
    private readonly onChange: (entry: PolicyEntry, callerId: string | undefined) => void,
  ) {
    this.warn = occasionalWarning(log);
    settings.listen((field, value) => this.receive(field, value));
  }

  /** @param revise Gives a policy's next changes from its present ones, or throws. */
  changePolicy(
    entry: PolicyEntry,
    action: 'set' | 'restore',
    options: ChangeOptions,
    revise: (earlier: PolicyChanges) => PolicyChanges,
  ): Promise<void> {
    const field = `policy ${entry.name}`;
    const done = this.queue.then(() =>
      this.write(entry, field, (stored) => {
        const earlier = changesOrNone(stored);
        const later = revise(earlier);
        entry.compile(later);
        const change = difference(entry.declared, earlier, later);
        return {
          value: Object.keys(later).length > 0 ? JSON.stringify(later) : undefined,
          expected: { value: stored },
          entry: this.history.textOf({ ...options, action, policy: entry.name, ...change }),
        };
      }),
    );
    this.queue = done.catch(ignore);
    return done;
  }

  /**
   * @param override `undefined` removes the caller's override.
   * @param vet Sees the override that would be replaced, and may throw.
   */
  async changeOverride(
    entry: PolicyEntry,
    identity: Identity,
    override: OverrideState | undefined,
    options: ChangeOptions,
    vet?: (before: OverrideState | undefined) => void,
  ): Promise<void> {
    const text = limitText(override?.limit);
    const ruleChoice = override && entry.checkOverride(text);
    const limit = typeof ruleChoice === 'string' ? ruleChoice : JSON.parse(text);
    const expiresAt = override?.expiresAt;
    const after = override && { limit, expiresAt };
    const value = override && JSON.stringify({ limit, label: identity.label, expiresAt });
    const action = override ? 'override' : 'removeOverride';
    const change = { ...options, action, policy: entry.name, caller: identity.toInfo() } as const;
    await this.write(entry, `override ${identity.id} ${entry.name}`, (stored) => {
      // Without `expected` a write never conflicts, and the store records the value that it replaces.
      if (!vet) return { value, expiresAt, entry: this.history.textOf({ ...change, after }) };
      const before = overrideAt(stored, this.history.clock());
      vet(before);
      const logged = this.history.textOf({ ...change, before, after });
      return { value, expiresAt, expected: { value: stored }, entry: logged };
    });
  }

  /** Removes a caller's overrides under every policy, and its entries in the history. */
  erase(callerId: string): Promise<void> {
    return this.settings.erase(`override ${callerId} `, `"id":"${callerId}","label":`);
  }

  /** Builds a write from the stored value, and retries if another instance has written first. */
  private async write(
    { name }: PolicyEntry,
    field: string,
    prepare: (stored: string | undefined) => Omit<SettingWrite, 'field'>,
  ): Promise<void> {
    for (let conflicts = 0; conflicts < MAX_CONFLICTS; conflicts++) {
      const write = { field, ...prepare(this.settings.get(field)) };
      if (write.value && write.value.length > MAX_VALUE_LENGTH) {
        const fix = `at most ${MAX_VALUE_LENGTH} characters can be stored.`;
        throw mistake("The change's size", write.value.length, fix);
      }
      const result = await this.settings.write(write).catch(redisDidNot('confirm the change'));
      if (result === 'ok') return;
      if (result === 'full')
        throw new RateLimitStoreError(`There are ${MAX_SETTINGS} overrides already. Remove some.`);
    }
    throw new RateLimitStoreError(`Other instances keep changing '${name}'. Try again.`);
  }

  private receive(field: string, value: string | undefined): void {
    const [, callerId, name] = FIELD.exec(field) ?? [];
    // Another app, or another release of this one, may have policies that this instance lacks.
    const entry = this.registry.find(name);
    if (!entry) return;
    try {
      if (callerId === undefined) {
        entry.apply(parseChanges(value));
      } else if (value === undefined) {
        entry.overrides.delete(callerId);
      } else {
        const stored = JSON.parse(value) as OverrideState & { label: unknown };
        const { label, expiresAt = Infinity } = stored;
        const limit = JSON.stringify(stored.limit);
        entry.checkOverride(limit);
        const override = { limit, label: String(label), expiresAt, ruleChoice: undefined };
        entry.overrides.set(detached(callerId), override);
      }
      this.onChange(entry, callerId);
    } catch (error) {
      this.warn(
        `A stored change to '${name}' does not fit this instance, and is ignored: ${causeOf(error)}`,
      );
    }
  }
}
