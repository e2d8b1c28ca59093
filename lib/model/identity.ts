import { hash } from 'node:crypto';

/** What a counter counts by. `'key'` is a key that the app made. */
export type CallerKind = 'user' | 'org' | 'apiKey' | 'ip' | 'country' | 'server' | 'global' | 'key';

/** A caller as events and statistics show it. It holds no secret. */
export interface CallerInfo {
  readonly kind: CallerKind;
  /** Names this caller wherever a `Caller` is taken, as `{ id }`. */
  readonly id: string;
  /** For people. It is the caller's own text, so show it as text. */
  readonly label: string;
}

/** Who is behind a caller, as far as that is known. */
export interface Customer {
  readonly org?: string;
  readonly user?: string;
  /** The `id` that `verify` gave for an API key. */
  readonly account?: string;
}

const PREFIXES: Record<CallerKind, string> = {
  user: 'u',
  org: 'o',
  apiKey: 'a',
  ip: 'i',
  country: 'c',
  server: 's',
  global: 'g',
  key: 'k',
};
const KINDS = new Map(
  Object.entries(PREFIXES).map(([kind, prefix]) => [prefix, kind as CallerKind]),
);
const READABLE = /^[\w.@:/-]{1,48}$/;
const ID = /^[a-z](?::[\w.@:/-]{1,48}|#[\w-]{16})$/;
const MAX_LABEL_LENGTH = 100;
const MAX_OWN_KEY_LENGTH = 1024;

/** 96 bits of SHA-256. JSON keeps lone surrogates apart, which UTF-8 would merge. */
export function digest(text: string): string {
  return hash('sha256', JSON.stringify(text), 'base64url').slice(0, 16);
}

/** Copies a string. A slice would keep alive the whole header or body that it was cut from. */
export function detached(text: string): string {
  // V8 already copies short slices. `join` gives a flat string, which maps compare quickly.
  return text.length < 13 ? text : [text[0], text.slice(1)].join('');
}

export function shortLabel(text: string): string {
  return text.length > MAX_LABEL_LENGTH ? detached(text.slice(0, MAX_LABEL_LENGTH)) : text;
}

export function idOf(kind: CallerKind, text: string): string {
  return Identity.of(kind, text).id;
}

export function idsOfNames(...names: Partial<Record<CallerKind, string>>[]): string[] {
  return names
    .flatMap((byKind) => Object.entries(byKind))
    .flatMap(([kind, text]) => (text === undefined ? [] : idOf(kind as CallerKind, text)));
}

/** What a counter's own identity says of its customer. A label may have been shortened. */
export function customerIn({ kind, id, label }: CallerInfo): Customer {
  if (label === id) return {};
  if (kind === 'apiKey') return { account: label };
  return kind === 'org' || kind === 'user' ? { [kind]: label } : {};
}

/** Redis Cluster's CRC16. An id is ASCII, so this skips the encoding that a library would do. */
function crcOf(text: string, crc = 0): number {
  for (let index = 0; index < text.length; index++) {
    let byte = ((crc >> 8) ^ text.charCodeAt(index)) & 0xff;
    byte ^= byte >> 4;
    crc = (crc << 8) ^ (byte << 12) ^ (byte << 5) ^ byte;
  }
  return crc & 0xffff;
}

/** The caller that a counter belongs to. Its id is built on demand, since few requests need it. */
export class Identity implements CallerInfo {
  /** For a caller with neither an identity nor an address, who must not go unlimited. */
  static readonly UNKNOWN = Identity.of('ip', 'unknown');

  /** @param name The caller's own text, or its digest. */
  protected constructor(
    readonly kind: CallerKind,
    readonly name: string,
    readonly isHashed: boolean,
    readonly label: string,
    /** The text of a key of the app's own, which a `plan` function may read. It is never shown. */
    readonly ownKey?: string,
  ) {}

  /** API keys and the app's own keys are always hashed, and other text when it is long or odd. */
  static of(kind: CallerKind, text: string, label?: string): Identity {
    const isSecret = kind === 'apiKey' || kind === 'key';
    if (!isSecret && text.length <= MAX_LABEL_LENGTH)
      return new Identity(kind, text, false, label === undefined ? text : shortLabel(label));
    const name = digest(text);
    return new Identity(
      kind,
      name,
      true,
      shortLabel(label ?? (isSecret ? `${PREFIXES[kind]}#${name}` : text)),
      kind === 'key' && text.length <= MAX_OWN_KEY_LENGTH ? detached(text) : undefined,
    );
  }

  static fromId(id: string): Identity | undefined {
    const kind = ID.test(id) ? KINDS.get(id[0]) : undefined;
    const [name, isHashed] = [id.slice(2), id[1] === '#'];
    return kind && new Identity(kind, name, isHashed, isHashed ? id : name);
  }

  /** What stands before `name` in an id. */
  get idPrefix(): string {
    return PREFIXES[this.kind] + (this.isHashed ? '#' : ':');
  }

  get id(): string {
    const { idPrefix, name } = this.asStored();
    return idPrefix + name;
  }

  /** Redis's hash slot of the id. */
  get hashSlot(): number {
    const { idPrefix, name } = this.asStored();
    return crcOf(name, crcOf(idPrefix)) & 0x3fff;
  }

  /** The identity as Redis keys have it: hashed, if its text is not safe in a key. */
  asStored(): Identity {
    const { kind, name, label } = this;
    return this.isHashed || READABLE.test(name)
      ? this
      : new Identity(kind, digest(name), true, label);
  }

  toInfo(): CallerInfo {
    return { kind: this.kind, id: this.id, label: this.label };
  }
}
