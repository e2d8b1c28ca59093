import type { IncomingMessage } from 'node:http';
import type { Address } from '../callers/addresses.js';
import type { Callers } from '../callers/callers.js';
import type { Log } from '../util/log.js';
import { parseRanges } from '../policy/parse/ranges.js';
import { parseCount } from '../policy/parse/values.js';
import { isMadeUp, propertyOf } from './exchange.js';
import { entryStart, forwardedFor } from './forwarded.js';

export const MAX_HOPS = 32;
const THIS_HOST = '127.0.0.1';
const USUAL_HEADER = 'x-forwarded-for';
const CDN_HEADERS = ['cf-connecting-ip', 'true-client-ip', 'fly-client-ip', 'fastly-client-ip'];
const KNOWN_HEADERS = [...CDN_HEADERS, 'x-real-ip', 'x-client-ip', 'forwarded', USUAL_HEADER];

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

/** The other end of a connection, which is the same for all of its requests. */
interface Peer {
  readonly address: Address;
  isProxy: boolean | undefined;
  /** Its first request has been searched for a header that ought to be read. */
  inspected: boolean;
}

/** Finds the address of the real client, which the client itself cannot choose. */
export class ClientAddresses {
  private trust: Trust | undefined;
  private trustsEveryone = false;
  private readonly peers = new WeakMap<object, Peer>();
  private readonly warned = new Set<'untrusted' | 'unread'>();

  /** @param readTrust Called late, because an app sets its platform up after the limiter. */
  constructor(
    private readonly readTrust: () => Trust,
    private readonly callers: Callers,
    private readonly log: Log,
  ) {}

  /** The one in which a proxy names its client. */
  get header(): string {
    return this.callers.config.identify.ipHeader ?? USUAL_HEADER;
  }

  clientOf(request: IncomingMessage): Address | undefined {
    const connection = this.peerOf(request);
    if (!connection) return undefined;
    const client = this.clientBehind(connection, request);
    if (!connection.inspected) this.warnOfUnreadHeader(request, connection, client);
    connection.inspected = true;
    return client;
  }

  comesThroughProxy(request: IncomingMessage): boolean {
    const peer = this.peerOf(request);
    return peer !== undefined && (peer.isProxy ??= this.isProxy(request, peer.address));
  }

  private clientBehind(connection: Peer, request: IncomingMessage): Address {
    const peer = connection.address;
    const { header } = this;
    const forwarded = propertyOf(request, 'headers')[header];
    if (forwarded === undefined || !(connection.isProxy ??= this.isProxy(request, peer)))
      return peer;

    const chain = String(forwarded);
    let client = peer;
    let nearest: Address | undefined;
    // From the right, without splitting what a client may have made very long.
    for (let hop = 0, end = chain.length; hop < MAX_HOPS && end > 0; hop++) {
      const start = entryStart(chain, end);
      const entry = chain.slice(start, end);
      const address = this.callers.address(header === 'forwarded' ? forwardedFor(entry) : entry);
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
    let peer = this.peers.get(socket);
    if (peer) return peer;
    // An open socket without an address is a Unix socket or a made-up one, which only this host can reach.
    const text = socket.remoteAddress || (socket.destroyed ? undefined : THIS_HOST);
    const address = text === undefined ? undefined : this.callers.address(text);
    if (address) this.peers.set(socket, (peer = { address, isProxy: undefined, inspected: false }));
    return peer;
  }

  private trusts(address: Address, hop: number): boolean {
    if (!this.trust) {
      const trust = (this.trust = this.readTrust());
      this.trustsEveryone = ['192.0.2.1', '128.0.0.1'].every((anyone) => trust(anyone, MAX_HOPS));
    }
    return this.trustsEveryone ? !address.isPublic : this.trust(address.text, hop);
  }

  private isProxy(request: IncomingMessage, peer: Address): boolean {
    // A serverless platform that names no client is itself the proxy, as a load balancer is.
    if (this.trusts(peer, 0) || (peer.text === THIS_HOST && isMadeUp(request))) return true;
    if (this.warned.has('untrusted')) return false;
    if (this.trustsEveryone || this.callers.config.identify.ipHeader || !peer.isPublic) {
      this.warned.add('untrusted');
      this.log.warn(
        `Forwarding headers from ${peer.text} are ignored, so its clients share one address. If it is your proxy, add it to trustProxy.`,
      );
    }
    return false;
  }

  private warnOfUnreadHeader(
    request: IncomingMessage,
    { address: peer }: Peer,
    client: Address,
  ): void {
    const advice = this.warned.has('unread') ? undefined : this.adviceOn(request, peer, client);
    if (advice === undefined) return;
    this.warned.add('unread');
    this.log.warn(advice);
  }

  private adviceOn(
    { headers }: IncomingMessage,
    peer: Address,
    client: Address,
  ): string | undefined {
    const { ipHeader } = this.callers.config.identify;
    const isTrusted = this.trusts(peer, 0);
    if (!isTrusted && peer.isPublic) return undefined;
    const arrived = headers[this.header] !== undefined;
    const namesAnother = (name: string): boolean =>
      headers[name] !== undefined && this.callers.address(String(headers[name]))?.id !== client.id;
    const sent = (arrived ? (ipHeader ? [] : CDN_HEADERS) : KNOWN_HEADERS).find(namesAnother);
    if (sent !== undefined)
      return `${peer.text} names its client in ${sent}, which is not read, so its clients share one address. Set identify.ip to { header: '${sent}' }${isTrusted ? '' : ', and add that proxy to trustProxy'}.`;
    if (ipHeader && isTrusted && client === peer)
      return `${peer.text} has sent no address in ${ipHeader}, so such requests share its own. Check identify.ip.`;
    return undefined;
  }
}
