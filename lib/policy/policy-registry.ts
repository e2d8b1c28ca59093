import type { AlgorithmCatalog } from '../algorithms/algorithm-catalog.js';
import { mistake } from '../util/errors.js';
import type { OutageMode } from '../model/limit.js';
import { Level, type Binding } from './binding.js';
import { suggestion } from './parse/values.js';
import { PolicyEntry, type Requirement } from './policy-entry.js';
import type { PolicyOptions } from './policy-options.js';

const MAX_NAME_LENGTH = 200;

/** Every policy of the app, by name. */
export class PolicyRegistry {
  private readonly entries = new Map<string, PolicyEntry>();
  /** Most calls name the same policy as the call before. */
  private latestCall: readonly Binding[] | undefined;

  /** @param requirementAt Gives what the module's options demand of the policy at a place. */
  constructor(
    readonly catalog: AlgorithmCatalog,
    private readonly outage: OutageMode | undefined,
    private readonly requirementAt: (place: string) => Requirement,
  ) {}

  get all(): PolicyEntry[] {
    return [...this.entries.values()];
  }

  add(name: string, options: PolicyOptions, place: string, inline: boolean): PolicyEntry {
    if (!inline && (name.trim() === '' || name.length > MAX_NAME_LENGTH)) {
      const fix = `give a name of 1 to ${MAX_NAME_LENGTH} characters.`;
      throw mistake('A key of policies', name, fix);
    }
    const context = { name, place, inline, catalog: this.catalog, outage: this.outage };
    const entry = new PolicyEntry(options, context, this.requirementAt(place));
    this.entries.set(name, entry);
    return entry;
  }

  find(name: string): PolicyEntry | undefined {
    return this.entries.get(name);
  }

  /** The bindings of a call from code that has no options. */
  plainCall(name: string): readonly Binding[] {
    if (this.latestCall?.[0].entry.name === name) return this.latestCall;
    const entry = this.get(name);
    const { prefix } = entry;
    this.latestCall = [
      { entry, prefix, cost: undefined, level: Level.method, ruleChoice: undefined },
    ];
    return this.latestCall;
  }

  get(name: string, place = 'The policy'): PolicyEntry {
    const entry = this.entries.get(name);
    if (entry) return entry;
    const text = typeof name === 'string' ? name : '';
    const fix = /^\d.*\//.test(text)
      ? `that is a limit, not a policy's name. Write { limit: '${text}' }.`
      : `no policy has that name. ${suggestion(text, [...this.entries.keys()])}`;
    throw mistake(place, name, fix);
  }
}
