import { MAX_HISTORY, type SharedSettings } from '../model/fleet.js';
import type { CallerInfo } from '../model/identity.js';
import { causeOf, mistake, redisDidNot } from '../util/errors.js';
import type { Warn } from '../util/log.js';
import { parseFields } from '../util/parse-values.js';
import type { Clock } from '../util/time.js';
import type { LimitOptions, PolicyChanges } from './policy-options.js';

export const MAX_AUTHOR_LENGTH = 200;
const MAX_NOTE_LENGTH = 1000;

/** Who makes a change and why, for the history. */
export interface ChangeOptions {
  author?: string;
  note?: string;
}

/** An override as the history shows it. */
export interface OverrideState {
  readonly limit: LimitOptions;
  /** In milliseconds since the epoch. */
  readonly expiresAt?: number;
}

/** The fields of a policy that a change touched. `null` stands for one that is not set. */
interface PolicyChange {
  readonly action: 'set' | 'restore';
  readonly caller?: undefined;
  readonly before: PolicyChanges;
  readonly after: PolicyChanges;
}

interface OverrideChange {
  readonly action: 'override' | 'removeOverride';
  readonly caller: CallerInfo;
  readonly before?: OverrideState;
  readonly after?: OverrideState;
}

interface CounterChange {
  readonly action: 'reset' | 'grant' | 'revoke' | 'pause';
  readonly caller: CallerInfo;
  /** The usage that a reset erased. */
  readonly before?: readonly { readonly name: string; readonly used: number }[];
  /** What a grant or a pause gave, what a revocation took, or the `only` of a reset. */
  readonly after?: Readonly<Record<string, string | number | undefined>>;
}

type Change = (PolicyChange | OverrideChange | CounterChange) &
  Readonly<ChangeOptions> & { readonly policy: string };

/** One change. `at` is in milliseconds since the epoch. Show `author` and `note` as text. */
export type HistoryEntry = Change & { readonly at: number };

function parseText(value: unknown, place: string, maxLength: number): string | undefined {
  const text = typeof value === 'number' ? String(value) : (value ?? '');
  if (typeof text === 'string' && text.length <= maxLength) return text.trim() || undefined;
  throw mistake(place, value, `give text of up to ${maxLength} characters.`);
}

export function parseChangeOptions(options: ChangeOptions = {}): ChangeOptions {
  const { author, note } = parseFields(options, 'the options of the change', ['author', 'note']);
  return {
    author: parseText(author, "The change's author", MAX_AUTHOR_LENGTH),
    note: parseText(note, "The change's note", MAX_NOTE_LENGTH),
  };
}

/** Reads a stored override. Gives `undefined` if there is none, or it had expired by `at`. */
export function overrideAt(stored: string | undefined, at: number): OverrideState | undefined {
  const { limit, expiresAt } = JSON.parse(stored || '{}') as Partial<OverrideState>;
  return limit === undefined || (expiresAt ?? Infinity) <= at ? undefined : { limit, expiresAt };
}

/** A stored entry is JSON. The override that it replaced may follow on a second line. */
function parseEntry(text: string): HistoryEntry | undefined {
  try {
    const [json, replaced] = text.split('\n');
    const entry = JSON.parse(json) as HistoryEntry;
    if (typeof entry.policy !== 'string') return undefined;
    return replaced
      ? ({ ...entry, before: overrideAt(replaced, entry.at) } as HistoryEntry)
      : entry;
  } catch {
    return undefined;
  }
}

/** Who changed what, and when. */
export class History {
  constructor(
    private readonly settings: SharedSettings,
    readonly clock: Clock,
    private readonly warn: Warn,
  ) {}

  /** The entry to store with a write to the live settings. */
  textOf(change: Change): string {
    return JSON.stringify({ at: Math.floor(this.clock()), ...change });
  }

  /** Records a change to a counter. The change has already been made, so a failure is only logged. */
  async add(change: Change & CounterChange): Promise<void> {
    await this.settings.addToHistory(this.textOf(change)).catch((error: unknown) => {
      const topic = `A ${change.action} was made, but may be missing from the history`;
      this.warn(`${topic}: ${causeOf(error)}.`, topic);
    });
  }

  /** Gives the newest entries first. */
  async read(max: number, wanted?: (entry: HistoryEntry) => boolean): Promise<HistoryEntry[]> {
    const count = wanted ? MAX_HISTORY : max;
    const texts = await this.settings.readHistory(count).catch(redisDidNot('give the history'));
    const entries: HistoryEntry[] = [];
    for (const text of texts) {
      const entry = parseEntry(text);
      if (entry && (!wanted || wanted(entry))) entries.push(entry);
      if (entries.length === max) break;
    }
    return entries;
  }
}
