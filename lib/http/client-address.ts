import type { IncomingMessage } from 'node:http';
import type { Address } from '../callers/addresses.js';
import type { Callers } from '../callers/callers.js';
import { parseRanges } from '../policy/parse/ranges.js';
import type { Log } from '../util/log.js';
import { parseCount } from '../util/parse-values.js';
import { isMadeUp, propertyOf } from './exchange.js';

export const MAX_HOPS = 32;
const THIS_HOST = '127.0.0.1';
const USUAL_HEADER = 'x-forwarded-for';
const CDN_HEADERS = ['cf-connecting-ip', 'true-client-ip', 'fly-client-ip', 'fastly-client-ip'];
const KNOWN_HEADERS = [...CDN_HEADERS, 'x-real-ip', 'x-client-ip', 'forwarded', USUAL_HEADER];
const FORWARDED_PAIR = /([^=;\s]+)=("(?:[^"\\]|\\.)*"|[^;]*)/g;

/** Whether an address is a proxy of the app's, at a distance of `hop` from it. */
export type Trust = (address: string, hop: number) => boolean;

export function parseTrust(value: unknown, place: string): Trust {
  if (typeof value === 'function') return value as Trust;
  const text = typeof value === 'object' ? '' : String(value).trim().toLowerCase();
  if (text === 'true' || text === 'false') return () => text === 'true';
  if (typeof value !== 'number' && !/^\d+$/.test(text)) return parseRanges(value, place);
  const hops = parseCount(value, place, 0, MAX_HOPS);
  return (_address, hop) => hop < hops;
}

/** Finds the start of the list's entry that ends at `end`. A comma in quotes is no separator. */
function entryStart(list: string, end: number): number {
  let quoted = false;
  for (let index = end - 1; index >= 0; index--) {
    if (list[index] === '"') quoted = !quoted || list[index - 1] === '\\';
    else if (list[index] === ',' && !quoted) return index + 1;
  }
  return 0;
}

/** The `for` of one element of RFC 7239's `Forwarded`. */
function forwardedFor(element: string): string {
  if (element.length > 1000) return '';
  const pair = [...element.matchAll(FORWARDED_PAIR)].find(
    ([, name]) => name.toLowerCase() === 'for',
  );
  return pair?.[2].replaceAll('"', '') ?? '';
}

/** The other end of a connection, which is the same for all of its requests. */
interface Peer {
  readonly address: Address;
  isProxy: boolean | undefined;
}

/** Finds the address of the real client, which the client itself cannot choose. */
export class ClientAddresses {
  private trust: Trust | undefined;
  private trustsEveryone = false;
  private readonly peers = new WeakMap<object, Peer>();
  private hasWarnedOfProxy = false;
  private hasWarnedOfHeader = false;

  /** @param readTrust Called late, because an app sets its platform up after the limiter. */
  constructor(
    private readonly readTrust: () => Trust,
    private readonly callers: Callers,
    private readonly log: Log,
  ) {}

  /** The header in which a proxy names its client. */
  get header(): string {
    return this.callers.config.identify.ip?.header ?? USUAL_HEADER;
  }

  clientOf(request: IncomingMessage): Address | undefined {
    const peer = this.peerOf(request);
    if (!peer) return undefined;
    const forwarded = propertyOf(request, 'headers')[this.header];
    const isForwarded = forwarded !== undefined && (peer.isProxy ??= this.isProxy(request, peer));
    return isForwarded ? this.clientIn(String(forwarded), peer.address) : peer.address;
  }

  comesThroughProxy(request: IncomingMessage): boolean {
    const peer = this.peerOf(request);
    return peer !== undefined && (peer.isProxy ??= this.isProxy(request, peer));
  }

  /** Returns the rightmost address in a proxy's header that is not that of a trusted proxy. */
  private clientIn(chain: string, peer: Address): Address {
    const isRfc7239 = this.header === 'forwarded';
    let client = peer;
    let nearest: Address | undefined;
    // No `split`, since a client can make the header very long.
    for (let hop = 0, end = chain.length; hop < MAX_HOPS && end > 0; hop++) {
      const start = entryStart(chain, end);
      const entry = chain.slice(start, end);
      const address = this.callers.address(isRfc7239 ? forwardedFor(entry) : entry);
      end = start - 1;
      if (!address) break;
      if (!this.trusts(address, hop + 1)) return address;
      client = address;
      nearest ??= address;
    }
    // With everyone trusted and no public address, only the nearest entry is sure to be a proxy's.
    return this.trustsEveryone ? (nearest ?? peer) : client;
  }

  private peerOf(request: IncomingMessage): Peer | undefined {
    const socket = propertyOf(request, 'socket');
    const known = this.peers.get(socket);
    if (known) return known;
    // An open socket without an address is a Unix socket or a made-up one, which only this host can reach.
    const text = socket.remoteAddress || (socket.destroyed ? undefined : THIS_HOST);
    const address = text === undefined ? undefined : this.callers.address(text);
    if (!address) return undefined;
    const peer = { address, isProxy: undefined };
    this.peers.set(socket, peer);
    if (!this.hasWarnedOfHeader) this.checkHeaders(request, address);
    return peer;
  }

  private trusts(address: Address, hop: number): boolean {
    if (!this.trust) {
      const trust = this.readTrust();
      this.trust = trust;
      this.trustsEveryone = ['192.0.2.1', '128.0.0.1'].every((anyone) => trust(anyone, MAX_HOPS));
    }
    return this.trustsEveryone ? !address.isPublic : this.trust(address.text, hop);
  }

  private isProxy(request: IncomingMessage, { address: peer }: Peer): boolean {
    // A serverless platform that names no client is itself the proxy, as a load balancer is.
    if (this.trusts(peer, 0) || (peer.text === THIS_HOST && isMadeUp(request))) return true;
    if (this.hasWarnedOfProxy) return false;
    if (this.trustsEveryone || this.callers.config.identify.ip || !peer.isPublic) {
      this.hasWarnedOfProxy = true;
      this.log.warn(
        `Forwarding headers from ${peer.text} are ignored, so its clients share one address. If it is your proxy, add it to trustProxy.`,
      );
    }
    return false;
  }

  /** Warns if a proxy names its client in a header that we do not read, or not in the one we do. */
  private checkHeaders(request: IncomingMessage, peer: Address): void {
    const { headers } = request;
    const client = this.clientOf(request);
    const ipHeader = this.callers.config.identify.ip?.header;
    const isTrusted = this.trusts(peer, 0);
    if (!isTrusted && peer.isPublic) return;
    let suspects = KNOWN_HEADERS;
    if (headers[this.header] !== undefined) suspects = ipHeader ? [] : CDN_HEADERS;
    const unread = suspects.find(
      (name) =>
        headers[name] !== undefined &&
        this.callers.address(String(headers[name]))?.id !== client?.id,
    );
    const lacksAddress = ipHeader && isTrusted && client === peer;
    if (!unread && !lacksAddress) return;
    this.hasWarnedOfHeader = true;
    this.log.warn(
      unread
        ? `${peer.text} names its client in ${unread}, which is not read, so its clients share one address. Set identify.ip to { header: '${unread}' }${isTrusted ? '' : ', and add that proxy to trustProxy'}.`
        : `${peer.text} has sent no address in ${ipHeader}, so such requests share its own. Check identify.ip.`,
    );
  }
}
