import { isIPv6 } from 'node:net';
import { RateLimitConfigError } from '../../util/errors.js';

/** ioredis options, as text. */
type Fields = Record<string, string | undefined>;

const SCHEME = /^([a-z][a-z\d+.-]*):\/\//i;
const ADDRESS = /^(?:\[(?<ipv6>[^\]]+)\]|(?<name>[\p{L}\d_.-]+))(?::(?<port>\d*))?$/u;
/** A query whose values may contain an `@`. Such an `@` does not end the credentials. */
const QUERY_WITH_TEXT = /\?(?:\w+=[^&@]*&)*(?:username|password|keyPrefix|connectionName)=[^@]*@/;
const EXAMPLE = "'redis://user:password@host:6379/0'";

/** Any part of a mistyped URL may be a part of its password, so none is shown. */
function badUrl(fault: string): RateLimitConfigError {
  return new RateLimitConfigError(`The URL in redis ${fault}. Write it as ${EXAMPLE}.`);
}

/** Some readers of .env files leave the quotes on. */
export function unquoted(text: string): string {
  return text
    .trim()
    .replace(/^(["'`])(.*)\1$/s, '$2')
    .trim();
}

/** Text that is not valid percent-encoding is taken literally. */
function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function splitAt(text: string, mark: string): [string, string] {
  const [before, ...after] = text.split(mark);
  return [before, after.join(mark)];
}

function queryFields(query: string): Fields {
  return Object.fromEntries(new URLSearchParams(query));
}

/** Reads `host`, `host:port` or `[IPv6]:port`. */
export function readAddress(text: string): { host: string; port?: string } | undefined {
  if (isIPv6(text)) return { host: text };
  const { ipv6, name, port } = ADDRESS.exec(text)?.groups ?? {};
  const isHost = ipv6 ? isIPv6(ipv6) : name && !/^\d+$/.test(name);
  if (!isHost || Number(port) > 65_535) return undefined;
  return { host: ipv6 ?? name, ...(port && { port }) };
}

/** The last `@` ends the credentials, so a password may hold any character as it is. */
function endOfCredentials(text: string): number {
  const query = text.search(QUERY_WITH_TEXT);
  return text.lastIndexOf('@', query < 0 ? undefined : query);
}

/** Reads a URL, an address or the path of a socket. */
export function readUrl(text: string): Fields {
  if (/^\/(?!\/)/.test(text)) {
    const [path, query] = splitAt(text, '?');
    return { ...queryFields(query), path };
  }
  const scheme = SCHEME.exec(text)?.[1].toLowerCase();
  if (scheme?.startsWith('http'))
    throw badUrl("is for HTTP, but the limiter needs the service's Redis endpoint");
  if (scheme ? !/^(redis|valkey)s?$/.test(scheme) : /:\/|^(redis|valkey)s?\//i.test(text))
    throw badUrl('must start with redis://, rediss://, valkey:// or valkeys://');

  const rest = text.replace(SCHEME, '').replace(/^\/\//, '').trimStart();
  const at = endOfCredentials(rest);
  const [username, password] = splitAt(rest.slice(0, Math.max(0, at)), ':').map(decoded);
  const [location, query] = splitAt(splitAt(rest.slice(at + 1), '#')[0].trim(), '?');
  const [hostAndPort, db] = splitAt(location.replace(/\s*([:/])\s*/g, '$1').trim(), '/');
  const address = readAddress(hostAndPort);
  if (!address) throw badUrl('has no valid host and port');
  if (!/^\d*\/?$/.test(db))
    throw badUrl("has something other than a database's number as its path");
  return {
    ...queryFields(query),
    ...address,
    ...((username || password) && { username, password }),
    ...(parseInt(db) >= 0 && { db: db.replace('/', '') }),
    ...((scheme === 'rediss' || scheme === 'valkeys') && { tls: 'true' }),
  };
}
