import ipaddr from 'ipaddr.js';

/** @param address Dotted if it is IPv4, and without a zone. */
export type RangeTest = (address: string) => boolean;
export type Range = readonly [base: ipaddr.IPv4 | ipaddr.IPv6, prefix: number];

export const NAMED_RANGES = new Map(
  Object.entries({
    loopback: ['127.0.0.0/8', '::1/128'],
    linklocal: ['169.254.0.0/16', 'fe80::/10'],
    uniquelocal: ['10.0.0.0/8', '172.16.0.0/12', '192.168.0.0/16', 'fc00::/7'],
  }).map(([name, ranges]) => [name, ranges.map((range): Range => ipaddr.parseCIDR(range))]),
);

const DOT = 46;
const ZERO = 48;

/** Parses by hand, since nearly every request comes here and ipaddr.js is slow. */
function ipv4Number(address: string): number {
  let number = 0;
  let octet = 0;
  for (let index = 0; index < address.length; index++) {
    const code = address.charCodeAt(index);
    if (code === DOT) number = (number + octet) * 256;
    octet = code === DOT ? 0 : octet * 10 + code - ZERO;
  }
  return number + octet;
}

function numberOf(address: Range[0]): bigint {
  return address.toByteArray().reduce((number, byte) => (number << 8n) | BigInt(byte), 0n);
}

/** Merges the ranges into a sorted list: a range's first address, the first after it, and so on. */
function boundariesOf(ranges: readonly Range[], kind: 'ipv4' | 'ipv6'): bigint[] {
  const spans = ranges
    .filter(([base]) => base.kind() === kind)
    .map(([base, prefix]) => {
      const size = 1n << BigInt((kind === 'ipv4' ? 32 : 128) - prefix);
      const first = numberOf(base) & -size;
      return { first, after: first + size };
    })
    .sort((one, other) => Number(one.first - other.first));
  const boundaries: bigint[] = [];
  for (const { first, after } of spans) {
    const latest = boundaries.at(-1) ?? -1n;
    if (first > latest) boundaries.push(first, after);
    else if (after > latest) boundaries[boundaries.length - 1] = after;
  }
  return boundaries;
}

function isWithin<Bound>(boundaries: readonly Bound[], address: Bound): boolean {
  let passed = 0;
  for (let end = boundaries.length; passed < end;) {
    const middle = (passed + end) >> 1;
    if (boundaries[middle] <= address) passed = middle + 1;
    else end = middle;
  }
  return passed % 2 === 1;
}

/** The test is a binary search, so a cloud's thousands of ranges cost little more than one. */
export function rangeTest(ranges: readonly Range[]): RangeTest {
  const ipv4 = boundariesOf(ranges, 'ipv4').map(Number);
  const ipv6 = boundariesOf(ranges, 'ipv6');
  return (address) =>
    address.includes(':')
      ? isWithin(ipv6, numberOf(ipaddr.IPv6.parse(address)))
      : isWithin(ipv4, ipv4Number(address));
}
