import { isIP, isIPv4 } from 'node:net';
import ipaddr from 'ipaddr.js';
import { NAMED_RANGES, rangeTest } from '../util/address-ranges.js';
import { Identity } from '../model/identity.js';

const WITH_PORT = /^(?:\[(.+)\](?::\d{1,5})?|(.+):\d{1,5})$/;
const MAX_TEXT_LENGTH = 100;
/** The named ranges, carrier-grade NAT, and the unspecified addresses. */
const isPrivate = rangeTest([
  ...[...NAMED_RANGES.values()].flat(),
  ...['100.64.0.0/10', '0.0.0.0/8', '::/128'].map((range) => ipaddr.parseCIDR(range)),
]);

/** A client's address. An IPv6 address is counted by its network. */
export class Address extends Identity {
  constructor(
    readonly text: string,
    network = text,
  ) {
    super('ip', network, false, network);
  }

  get isPublic(): boolean {
    return !isPrivate(this.text);
  }
}

function ipv6Address(text: string, prefix: number): Address {
  const { parts } = ipaddr.IPv6.parse(text);
  const [first, second, third, fourth, fifth, sixth, high, low] = parts;
  const mapped = (first | second) === 0 && sixth === 0xffff;
  // A NAT64 gateway puts all of its IPv4 clients in one prefix.
  const translated = first === 0x64 && second === 0xff9b && sixth === 0;
  if ((mapped || translated) && (third | fourth | fifth) === 0) {
    return new Address(`${high >> 8}.${high & 255}.${low >> 8}.${low & 255}`);
  }
  const network = parts.map(
    (part, index) => part & (0xffff0000 >>> Math.min(16, Math.max(0, prefix - index * 16))),
  );
  return new Address(text, `${new ipaddr.IPv6(network).toString()}/${prefix}`);
}

/** Reads an address as a socket or a proxy gives it, with or without brackets and a port. */
export function parseAddress(given: string, ipv6Prefix: number): Address | undefined {
  if (given.length > MAX_TEXT_LENGTH) return undefined;
  if (isIPv4(given)) return new Address(given);
  const trimmed = given.trim();
  const host = isIP(trimmed) ? null : WITH_PORT.exec(trimmed);
  const text = host ? (host[1] ?? host[2]) : trimmed;
  if (isIPv4(text)) return new Address(text);
  return isIP(text) ? ipv6Address(text.split('%')[0], ipv6Prefix) : undefined;
}
