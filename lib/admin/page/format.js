export const KINDS = {
  user: 'User',
  org: 'Organisation',
  apiKey: 'API key',
  ip: 'Address',
  country: 'Country',
  key: "App's own key",
  server: 'Server',
  global: 'Everyone',
};

/** The fields of a policy that hold limits by name, and what each name is. */
export const NAMED_LIMITS = { tiers: 'tier', countries: 'country' };

export const NOT_SET = 'not set';

export const DAY_MS = 86_400_000;

const UNITS = { d: DAY_MS, h: 3_600_000, min: 60_000, s: 1000, ms: 1 };

export function count(value) {
  return value.toLocaleString('en', { maximumFractionDigits: 2 });
}

export function plural(amount, one, many = `${one}s`) {
  return `${count(amount)} ${amount === 1 ? one : many}`;
}

export function capitalised(text) {
  return text[0].toUpperCase() + text.slice(1);
}

/** An exact duration, such as '1 h 30 min'. */
export function duration(ms) {
  const parts = [];
  for (const [unit, size] of Object.entries(UNITS)) {
    if (ms >= size) parts.push(`${Math.floor(ms / size)} ${unit}`);
    ms %= size;
  }
  return parts.join(' ') || '0 s';
}

/** A duration rounded up to whole seconds, for a countdown. */
export function seconds(ms) {
  return duration(Math.max(0, Math.ceil(ms / 1000)) * 1000);
}

/** Such as '12 January, 00:00 UTC'. The year is left out if it is this one. */
export function moment(at) {
  const date = new Date(at);
  const year = date.getUTCFullYear() === new Date().getUTCFullYear() ? undefined : 'numeric';
  const day = date.toLocaleDateString('en-GB', {
    timeZone: 'UTC',
    day: 'numeric',
    month: 'long',
    year,
  });
  return `${day}, ${date.toISOString().slice(11, 16)} UTC`;
}

/** Such as 'per 1 min' or 'per calendar month'. */
export function windowText({ quota, rate, windowMs, period }) {
  if (windowMs === 0) return 'at once';
  if (period) return `per ${period}`;
  return `${rate === quota ? '' : `refilling by ${count(rate)} `}per ${duration(windowMs)}`;
}

/** A limit as an operator types it: plain where it can be, and JSON otherwise. */
export function limitText(limit) {
  const parts = [limit].flat();
  return parts.every((part) => typeof part === 'string') ? parts.join(', ') : JSON.stringify(limit);
}

/** Reverses `limitText`, and also takes an object literal. Bad text is left for the server to explain. */
export function parseLimit(typed) {
  const text = typed.trim();
  const json = text.includes('"') ? text : text.replaceAll("'", '"').replace(/(\w+)\s*:/g, '"$1":');
  try {
    return /^[[{]/.test(text) ? JSON.parse(json) : text;
  } catch {
    return text;
  }
}

/** A limit, or any other value of a policy, in full and as readable text. */
export function summary(value) {
  if (Array.isArray(value)) return value.map(summary).join(', ');
  if (typeof value !== 'object' || value === null) return String(value ?? NOT_SET);
  const { quota, window, concurrent, ...rest } = value;
  const details = Object.entries(rest)
    .map((entry) => entry.map(summary).join(' '))
    .join(', ');
  const main = window ? `${quota}/${window}` : concurrent !== undefined && `${concurrent} at once`;
  return main && details ? `${main} (${details})` : main || details;
}

/** An end within a day is a countdown, and a later one is a date. */
export function lasting(ms, now) {
  // `now` was read a moment before `ms`, which would turn midnight into 23:59.
  return ms < DAY_MS ? `for ${seconds(ms)}` : `until ${moment(now + ms + 1000)}`;
}

/** Without `now`, the override's end is always a date. */
export function overrideSummary(override, now) {
  if (!override) return 'no override';
  const { limit, expiresAt } = override;
  const what = limit === 'deny' ? 'Banned' : summary(limit);
  if (!expiresAt) return what;
  return `${what} ${now ? lasting(expiresAt - now, now) : `until ${moment(expiresAt)}`}`;
}

/** A policy's values by name, with one entry for each tier and country. */
export function valuesByName(options) {
  const entries = Object.entries(options).flatMap(([field, value]) => {
    const noun = NAMED_LIMITS[field];
    if (!noun) return [[field, summary(value)]];
    return Object.entries(value ?? {}).map(([key, limit]) => [
      `${noun} ${key.toLowerCase()}`,
      summary(limit),
    ]);
  });
  return new Map(entries);
}

/** One `[name, before, after]` for each value that a change to a policy alters. */
export function differences({ before, after }) {
  const later = valuesByName(after);
  return [...valuesByName(before)].map(([name, value]) => [name, value, later.get(name)]);
}
