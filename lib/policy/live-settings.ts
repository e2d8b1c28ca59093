import { causeOf, mistake, RateLimitStoreError } from '../util/errors.js';
import { MAX_SETTINGS, type SettingWrite, type SharedSettings } from '../model/fleet.js';
import { detached, type Identity } from '../model/identity.js';
import { occasionalWarning, type Log } from '../util/log.js';
import { checkChanges, difference } from './changes.js';
import { overrideAt, type ChangeOptions, type History, type OverrideState } from './history.js';
import { limitText } from './plan.js';
import type { PolicyEntry } from './policy-entry.js';
import type { PolicyChanges } from './policy-options.js';
import type { PolicyRegistry } from './policy-registry.js';

const MAX_VALUE_LENGTH = 256_000;
const MAX_CONFLICTS = 100;
/** A caller's id holds no space, and a policy's name may. */
const FIELD = /^(?:policy|override (\S+)) (.*)$/s;

interface StoredOverride extends OverrideState {
  label: string;
}

function policyField(entry: PolicyEntry): string {
  return `policy ${entry.name}`;
}

function overrideField(entry: PolicyEntry, identity: Identity): string {
  return `override ${identity.id} ${entry.name}`;
}

/** Stores live changes and overrides, and lays those of every instance over the registry. */
export class LiveSettings {
  private readonly warn: (message: string) => void;
  /** Changes from this instance take turns, so that they conflict only with other instances'. */
  private turn: Promise<unknown> = Promise.resolve();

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
    const field = policyField(entry);
    return this.inTurn(() =>
      this.writeOver(entry, field, (stored) => {
        const earlier = this.readChanges(stored);
        const later = revise(earlier);
        entry.compile(later);
        const change = difference(entry.code, earlier, later);
        return {
          field,
          value: Object.keys(later).length > 0 ? JSON.stringify(later) : undefined,
          entry: this.history.textOf({ ...options, action, policy: entry.name, ...change }),
        };
      }),
    );
  }

  /**
   * @param override Nothing removes it.
   * @param vet Sees the override that would be replaced, and may throw.
   */
  async changeOverride(
    entry: PolicyEntry,
    identity: Identity,
    override: OverrideState | undefined,
    options: ChangeOptions,
    vet?: (before: OverrideState | undefined) => void,
  ): Promise<void> {
    const field = overrideField(entry, identity);
    const text = limitText(override?.limit);
    const ruleChoice = override && entry.checkOverride(text);
    const after = override && {
      ...override,
      limit: typeof ruleChoice === 'string' ? ruleChoice : JSON.parse(text),
    };
    const expiresAt = after?.expiresAt;
    const value = after && JSON.stringify({ limit: after.limit, label: identity.label, expiresAt });
    const action = after ? 'override' : 'removeOverride';
    const change = { ...options, action, policy: entry.name, caller: identity.toInfo() } as const;
    const writeAfter = (before?: OverrideState): SettingWrite => ({
      field,
      value,
      expiresAt,
      entry: this.history.textOf({ ...change, before, after }),
    });
    if (!vet) return void (await this.write(writeAfter()));
    await this.writeOver(entry, field, (stored) => {
      const before = overrideAt(stored, this.history.clock());
      vet(before);
      return writeAfter(before);
    });
  }

  /** Makes a write from the stored value, and again if another instance has written first. */
  private async writeOver(
    { name }: PolicyEntry,
    field: string,
    prepare: (stored: string | undefined) => SettingWrite,
  ): Promise<void> {
    for (let conflicts = 0; conflicts < MAX_CONFLICTS; conflicts++) {
      const value = this.settings.get(field);
      if (await this.write({ ...prepare(value), expected: { value } })) return;
    }
    throw new RateLimitStoreError(`Other instances keep changing '${name}'. Try again.`);
  }

  private inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.turn.then(work, work);
    this.turn = done;
    return done;
  }

  /** False when another instance wrote first. */
  private async write(change: SettingWrite): Promise<boolean> {
    if (change.value && change.value.length > MAX_VALUE_LENGTH) {
      throw mistake(
        "The change's size",
        change.value.length,
        `at most ${MAX_VALUE_LENGTH} characters can be stored.`,
      );
    }
    const result = await this.settings.write(change).catch((error: unknown) => {
      throw new RateLimitStoreError(`Redis did not confirm the change: ${causeOf(error)}.`);
    });
    if (result === 'full')
      throw new RateLimitStoreError(`There are ${MAX_SETTINGS} overrides already. Remove some.`);
    return result === 'ok';
  }

  /** Text that is not a change at all must not stand in the way of a new one. */
  private readChanges(stored: string | undefined): PolicyChanges {
    try {
      return checkChanges(JSON.parse(stored ?? '{}'), 'The stored change');
    } catch {
      return {};
    }
  }

  private receive(field: string, value: string | undefined): void {
    const [, callerId, name] = FIELD.exec(field) ?? [];
    // Another app, or another release of this one, may have policies that we do not.
    const entry = this.registry.find(name);
    if (!entry) return;
    try {
      if (callerId === undefined) {
        const changes = checkChanges(JSON.parse(value ?? '{}'), 'The stored change');
        entry.change(entry.compile(changes));
        entry.changes = changes;
      } else if (value === undefined) {
        entry.overrides.delete(callerId);
      } else {
        const { limit, label, expiresAt = Infinity } = JSON.parse(value) as StoredOverride;
        const override = {
          limit: JSON.stringify(limit),
          label: String(label),
          expiresAt,
          parsedUnder: undefined,
          ruleChoice: undefined,
        };
        entry.checkOverride(override.limit);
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
