import type { StoreFault } from '../../../model/fleet.js';

/** A pattern for the error message, the kind of fault, and its fix. The first match wins. */
const FAULTS: readonly (readonly [RegExp, StoreFault, string])[] = [
  [/redis\.credentials/, 'credentials', 'Make it give { username, password } within 5 s.'],
  [
    /WRONGPASS|NOAUTH|unauthenticated|invalid password|up on AUTH/,
    'credentials',
    'Check the user and the password in the redis option. For a password that rotates, set redis.credentials.',
  ],
  [/Lua algorithm|compiling script/, 'algorithm', "Correct the algorithm's Lua."],
  [
    /NOPERM|ACL|can't (run|access)|unknown command/,
    'permission',
    'Allow the commands and keys of the ACL in docs/production.md.',
  ],
  [
    /SELECT|DB index/,
    'setup',
    'Use a database that the server has. A Cluster or a proxy has only 0.',
  ],
  [/regard to hash tags/, 'setup', 'Turn them on. In twemproxy, set hash_tag: "{}".'],
  [/empty braces/, 'setup', 'Take the braces out.'],
  [
    /certificate|SSL|TLS/,
    'tls',
    "Check that the server speaks TLS on this port and under this name. Give a private authority's certificate as redis.tls.ca.",
  ],
  [/\bOOM\b/, 'full', 'Give Redis more memory, or free some.'],
  [/READONLY/, 'read-only', "Use the primary's address, not a replica's."],
  [
    /MISCONF|NOREPLICAS/,
    'read-only',
    'Redis stops writes while it cannot save or replicate. See its log.',
  ],
  [/BUSY|LOADING/, 'busy', 'Wait for Redis to load its data, or end the script that holds it up.'],
  [
    /CLUSTERDOWN|MASTERDOWN|MOVED|CROSSSLOT|redirections/,
    'cluster',
    'Check that every slot has a master that this host can reach.',
  ],
  [
    /\bE[A-Z_]{4,}\b|[Cc]onnect|answer|hung up|sentinels|timeout/,
    'unreachable',
    'Check that Redis is running and can be reached, that the URL starts with rediss:// if it needs TLS, and that timeout is well above the round trip.',
  ],
];

export function diagnose(cause: string): { fault: StoreFault; fix: string } {
  const [, fault = 'other', fix = "Look for the cause in Redis's own log."] =
    FAULTS.find(([pattern]) => pattern.test(cause)) ?? [];
  return { fault, fix };
}
