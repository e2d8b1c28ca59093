import type { AlgorithmCatalog } from '../algorithms/algorithm-catalog.js';
import type { OutageMode } from '../model/limit.js';
import { mistake } from '../util/errors.js';
import { suggestion } from '../util/parse-values.js';
import { bind, Level, type Binding } from './binding.js';
import { PolicyEntry, type Requirement } from './policy-entry.js';
import type { PolicyOptions } from './policy-options.js';

const MAX_NAME_LENGTH = 200;

/** Every policy of the app, by name. */
export class PolicyRegistry {
  private readonly entries = new Map<string, PolicyEntry>();
  private readonly plainCalls = new Map<string, readonly Binding[]>();

  /** @param requirement What the module's options demand of every policy. */
  constructor(
    readonly catalog: AlgorithmCatalog,
    private readonly outage: OutageMode | undefined,
    private readonly requirement: Requirement,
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
    const entry = new PolicyEntry(options, context);
    this.requirement(entry.current);
    this.entries.set(name, entry);
    this.plainCalls.set(name, [bind(entry, Level.method)]);
    return entry;
  }

  find(name: string): PolicyEntry | undefined {
    return this.entries.get(name);
  }

  /** The bindings of a call from code that has no options. */
  plainCall(name: string): readonly Binding[] {
    return this.plainCalls.get(name) ?? this.rejectName(name);
  }

  get(name: string, place?: string): PolicyEntry {
    return this.entries.get(name) ?? this.rejectName(name, place);
  }

  private rejectName(name: string, place = 'The policy'): never {
    const text = typeof name === 'string' ? name : '';
    const fix = /^\d.*\//.test(text)
      ? `that is a limit, not a policy's name. Write { limit: '${text}' }.`
      : `no policy has that name. ${suggestion(text, [...this.entries.keys()])}`;
    throw mistake(place, name, fix);
  }
}
