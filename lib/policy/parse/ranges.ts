import ipaddr from 'ipaddr.js';
import { isIP, isIPv4 } from 'node:net';
import { NAMED_RANGES, rangeTest, type Range, type RangeTest } from '../../util/address-ranges.js';
import { mistake } from '../../util/errors.js';
import { listOf } from '../../util/parse-values.js';

const MAX_RANGES = 10_000;
const CIDR = /^([^/]+)(?:\/([\d.]+))?$/;
/** An IPv4 address that is written as IPv6 has this many bits before it. */
const MAPPED_BITS = 96;

function prefixIn(mask: string, bits: number): number {
  if (bits === 32 && isIPv4(mask)) return ipaddr.IPv4.parse(mask).prefixLengthFromSubnetMask() ?? 0;
  return mask.includes('.') ? 0 : Number(mask);
}

function rangeIn(text: string): Range[] | undefined {
  const [, address = '', mask] = CIDR.exec(text) ?? [];
  // ipaddr.js alone would read '10.1' and octal numbers as addresses.
  if (!isIP(address) || !ipaddr.isValid(address)) return undefined;
  const base = ipaddr.parse(address);
  const bits = base.kind() === 'ipv4' ? 32 : 128;
  const prefix = mask === undefined ? bits : prefixIn(mask, bits);
  if (prefix < 1 || prefix > bits) return undefined;
  const isMapped = base instanceof ipaddr.IPv6 && base.isIPv4MappedAddress();
  if (isMapped && prefix >= MAPPED_BITS) return [[base.toIPv4Address(), prefix - MAPPED_BITS]];
  return [[base, prefix]];
}

function parseRange(value: unknown, place: string): Range[] {
  const text = typeof value === 'string' ? value.toLowerCase() : '';
  const ranges = NAMED_RANGES.get(text) ?? rangeIn(text);
  if (ranges) return ranges;
  throw mistake(place, value, "use an address, a CIDR range such as '10.0.0.0/8', or 'loopback'.");
}

export function parseRanges(value: unknown, place: string): RangeTest {
  const items = listOf(value);
  if (items.length > MAX_RANGES) throw mistake(place, value, `give at most ${MAX_RANGES} ranges.`);
  return rangeTest(items.flatMap((item, index) => parseRange(item, `${place}[${index}]`)));
}
