export const KINDS = {
  user: 'User',
  apiKey: 'API key',
  ip: 'Address',
  country: 'Country',
  key: "App's own key",
  server: 'Server',
  global: 'Everyone',
};

const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1000],
];

export function count(value) {
  return value.toLocaleString('en', { maximumFractionDigits: 2 });
}

export function duration(ms) {
  const [unit, size] = UNITS.find(([, length]) => ms >= length) ?? UNITS.at(-1);
  return `${Math.round(Math.max(0, ms) / size)} ${unit}`;
}

/** A limit as an operator types it: plain where it can be, and JSON otherwise. */
export function limitText(limit) {
  const parts = [limit].flat();
  return parts.every((part) => typeof part === 'string') ? parts.join(', ') : JSON.stringify(limit);
}

/** The reverse of `limitText`. The comma in '1,000/h' has no space after it. */
export function parseLimit(typed) {
  const text = typed.trim();
  if (/^[[{]/.test(text)) return JSON.parse(text);
  const parts = text.split(/,\s+/);
  return parts.length > 1 ? parts : text;
}

/** A limit for reading. */
export function limitSummary(limit) {
  const summary = (part) => {
    if (typeof part === 'string') return part;
    if (part.concurrent) return `${part.concurrent} at once`;
    return `${part.quota}/${part.window}${part.burst ? ` (burst ${part.burst})` : ''}`;
  };
  return [limit].flat().map(summary).join(', ');
}

export function overrideSummary({ limit, expiresAt }, now) {
  const what = limit === 'deny' ? 'Banned' : limitSummary(limit);
  return expiresAt ? `${what} for ${duration(expiresAt - now)}` : what;
}
