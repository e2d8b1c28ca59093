// Describes the JSON routes. A test validates their real responses against it.

type Schema = Record<string, unknown>;

const ref = (name: string): Schema => ({ $ref: `#/components/schemas/${name}` });
const typed =
  (type: string | string[]) =>
  (description?: string): Schema => ({ type, description });
const [text, count, flag] = ['string', 'integer', 'boolean'].map(typed);
const id = typed(['string', 'integer']);
const countOrNull = typed(['integer', 'null']);

function object(required: Record<string, Schema>, optional: Record<string, Schema> = {}): Schema {
  return {
    type: 'object',
    required: Object.keys(required),
    properties: { ...required, ...optional },
  };
}

function json(description: string, schema: Schema): Schema {
  return { description, content: { 'application/json': { schema } } };
}

function post(operationId: string, summary: string, body: Schema, responses: Schema): Schema {
  const request = json('At most 65,536 characters.', { ...body, additionalProperties: false });
  const otherwise = json('Nothing has changed. With 503, try again.', ref('Error'));
  return {
    post: {
      operationId,
      summary,
      requestBody: { ...request, required: true },
      responses: { ...responses, default: otherwise },
    },
  };
}

const FIGURES = {
  policy: text(),
  name: text("The limit's name."),
  quota: count(),
  used: count('A debt takes it past the quota.'),
  remaining: count(),
  resetAt: count('When the limit resets, in milliseconds since the epoch.'),
};
const DEGRADED = flag('Answered without Redis.');

const CALLER_FACTS = {
  user: id(),
  org: id(),
  apiKey: id('It is verified as that of a request would be.'),
  account: id('In place of a key: the id that verify gives for it.'),
  ip: text(),
  id: text('In place of the others: a caller as an event shows it.'),
  country: text('A two-letter ISO 3166 code.'),
  tier: typed(['string', 'null'])('null says that the caller has none.'),
};

const SCHEMAS = {
  Caller: {
    description: "What is known of a caller, or a key of the app's own.",
    oneOf: [{ type: 'object', properties: CALLER_FACTS, additionalProperties: false }, text()],
  },
  Cost: {
    description: 'One for all of the policies, or one for each by its name.',
    oneOf: [count(), { type: 'object', additionalProperties: count() }],
  },
  Limit: object(
    {
      ...FIGURES,
      rate: count('What each window gives.'),
      windowMs: count(),
      refillMs: count('Until remaining grows.'),
      resetMs: count('Until the limit resets.'),
      retryAfterMs: countOrNull('0 unless this limit refuses.'),
    },
    { credits: count('The part of remaining that is credits.') },
  ),
  Decision: object(
    {
      allowed: flag(),
      quota: countOrNull('Of the tightest limit. null when none applies.'),
      remaining: countOrNull(),
      resetMs: countOrNull(),
      retryAfterMs: countOrNull('0 when allowed. null when no wait will help.'),
      degraded: DEGRADED,
      limits: { type: 'array', items: ref('Limit') },
    },
    {
      policy: text('The one that refused, or else the one with the tightest limit.'),
      reason: { type: 'string', enum: ['limit', 'denied', 'outage'] },
      detail: text('What has to change, when no wait will help.'),
    },
  ),
  Usage: object({
    ...FIGURES,
    credits: count('What can be spent after the quota.'),
    creditsUsed: count('What credits have paid for in this period.'),
    debt: count('What a grant pays first.'),
    degraded: DEGRADED,
  }),
  PastUsage: object({
    id: text("Stable, for a billing service's idempotency key."),
    start: count('In milliseconds since the epoch.'),
    end: count(),
    used: count('All that was admitted, whatever paid for it.'),
    creditsUsed: count(),
    quota: countOrNull("The period's. null without a calendar limit."),
    overage: count('What neither the quota nor credits have paid for.'),
    final: flag('It will never change.'),
  }),
  Error: object({ statusCode: count(), message: text() }, { error: text() }),
};

const REFUSAL = {
  allOf: [ref('Decision'), ref('Error'), object({ retryAfter: countOrNull('In seconds.') })],
};

export const OPENAPI = {
  openapi: '3.1.0',
  info: {
    title: 'nestjs-sluice gateway',
    version: '1',
    description: "Every request needs the credentials that the app's guard asks for.",
  },
  servers: [{ url: '.' }],
  paths: {
    '/consume': post(
      'consume',
      'Charges a caller, if the cost fits under all of the policies.',
      object(
        { policy: { oneOf: [text(), { type: 'array', items: text() }] }, caller: ref('Caller') },
        { cost: ref('Cost') },
      ),
      {
        200: json('Allowed, and charged.', {
          allOf: [ref('Decision'), object({ reservation: text('For settle, within an hour.') })],
        }),
        429: json('Over a limit.', REFUSAL),
        403: json('The caller is banned, or the guard says no.', {
          anyOf: [REFUSAL, ref('Error')],
        }),
        503: json("Redis is down, and the policy says outage: 'deny'.", REFUSAL),
      },
    ),
    '/settle': post(
      'settle',
      'Replaces the cost that consume reserved with the real one, once.',
      object({ reservation: text('As consume gave it.'), cost: ref('Cost') }),
      {
        200: json('Settled.', ref('Decision')),
        409: json('It has been settled already.', ref('Error')),
        410: json('It has expired, and the reserved cost stands.', ref('Error')),
      },
    ),
    '/charge': post(
      'charge',
      'Takes a cost without asking, for work that is already done.',
      object(
        { policy: text(), caller: ref('Caller'), cost: count() },
        { id: id('Each is charged once.') },
      ),
      { 200: json('Charged, now or earlier.', ref('Decision')) },
    ),
    '/past-usage': post(
      'pastUsage',
      'Gives what a caller has used, by day or by billing period.',
      object(
        { policy: text(), caller: ref('Caller') },
        {
          by: { type: 'string', enum: ['day', 'period'] },
          from: text('ISO 8601.'),
          to: text('ISO 8601.'),
        },
      ),
      { 200: json('Oldest first.', object({ usage: { type: 'array', items: ref('PastUsage') } })) },
    ),
    '/usage': post(
      'usage',
      'Gives the usage of a caller, and charges nothing.',
      object({ caller: ref('Caller') }),
      {
        200: json(
          'One entry for each limit that counts by something that the caller has.',
          object({ usage: { type: 'array', items: ref('Usage') } }),
        ),
      },
    ),
  },
  components: { schemas: SCHEMAS },
};
