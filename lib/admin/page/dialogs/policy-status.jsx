// A caller's limits and usage under one policy.
import {
  count,
  DAY_MS,
  KINDS,
  lasting,
  moment,
  overrideSummary,
  plural,
  seconds,
  windowText,
} from '../format.js';
import { Chart } from '../ui/chart.jsx';
import { Badge, Bar, Line, Notice, Quiet } from '../ui/widgets.jsx';

const SHOWN_DAYS = 30;

function resetText({ used, windowMs, period, resetMs, resetAt }) {
  if (!period && (used === 0 || windowMs === 0)) return '';
  return period || resetMs >= DAY_MS
    ? `Resets on ${moment(resetAt)}`
    : `Resets in ${seconds(resetMs)}`;
}

function LimitUsage({ limit, fullTone }) {
  const { quota, used, retryAfterMs, soft, lifted } = limit;
  return (
    <Line class="justify-content-between py-2">
      <span>{`${count(used)}${lifted ? '' : ` of ${count(quota)}`} used, ${windowText(limit)}`}</span>
      {(soft || lifted) && <Quiet>{lifted ? 'only counted' : 'soft'}: it never refuses</Quiet>}
      <Quiet>{resetText(limit)}</Quiet>
      {!lifted && <Bar value={used} max={quota} tone={retryAfterMs === 0 ? 'primary' : fullTone} />}
    </Line>
  );
}

function Credits({ credits, creditsUsed, lots, debt }) {
  const expiries = lots.map(
    ({ amount, expiresAt }) =>
      `${count(amount)} ${expiresAt ? `until ${moment(expiresAt)}` : 'with no end'}`,
  );
  return (
    <Line>
      {debt > 0 && <Badge tone="warning">A debt of {count(debt)}</Badge>}
      {credits > 0 && <Badge tone="primary">{plural(credits, 'credit')}</Badge>}
      <Quiet>{expiries.join(' · ')}</Quiet>
      {creditsUsed > 0 && <Quiet>Credits have paid for {count(creditsUsed)} in this period.</Quiet>}
    </Line>
  );
}

function dayName(at) {
  return new Date(at).toLocaleDateString('en-GB', {
    timeZone: 'UTC',
    day: 'numeric',
    month: 'short',
  });
}

function UsageByDay({ days, now }) {
  if (!days) return <Quiet>Its usage by day cannot be read just now.</Quiet>;
  // A customer's day may begin in another time zone, so it is shown under the date of its middle.
  const dateOf = ({ start, end }) => Math.floor((start + end) / 2 / DAY_MS) * DAY_MS;
  const last = Math.max(now - (now % DAY_MS), ...days.map(dateOf));
  const times = Array.from(
    { length: SHOWN_DAYS },
    (_, at) => last - (SHOWN_DAYS - 1 - at) * DAY_MS,
  );
  const values = times.map((time) =>
    days.reduce((sum, day) => sum + (dateOf(day) === time ? day.used : 0), 0),
  );
  const total = values.reduce((sum, used) => sum + used);
  const label = `${count(total)} used in the last ${SHOWN_DAYS} days`;
  const lines = [{ label: 'Used', tone: 'primary', filled: true, values }];
  return (
    <div class="pt-2">
      <Quiet>{label}</Quiet>
      {total > 0 && <Chart label={`${label}, by day`} names={times.map(dayName)} lines={lines} />}
    </div>
  );
}

function StateBadge({ refuses, retryAfterMs, limits, noEffect, hold = 'Refused', now }) {
  if (!refuses)
    return (
      <Badge tone="success">
        {limits.some(({ lifted }) => !lifted) ? 'Allowed' : 'Not limited'}
      </Badge>
    );
  if (noEffect) return <Badge tone="warning">Allowed, but would be refused</Badge>;
  return (
    <Badge tone="danger">{retryAfterMs ? `${hold} ${lasting(retryAfterMs, now)}` : hold}</Badge>
  );
}

export function OverrideBadge({ override, noEffect, now }) {
  const text = overrideSummary(override, now);
  const isBan = override.limit === 'deny';
  if (!noEffect) return <Badge tone={isBan ? 'danger' : 'primary'}>{text}</Badge>;
  return <Badge tone="warning">{`${isBan ? 'Ban' : text} has no effect: ${noEffect}`}</Badge>;
}

export function PolicyStatus({ status, now, children }) {
  const { policy, caller, override, source, limits, days, degraded, noEffect, warnings } = status;
  return (
    <article class="border-bottom pb-3 mb-3">
      <Line>
        <h3 class="h6 fw-bold m-0">{policy}</h3>
        <Quiet>
          {KINDS[caller.kind]} {caller.kind !== 'global' && <bdi>{caller.label}</bdi>} · {source}
        </Quiet>
        <StateBadge {...status} now={now} />
        {override && <OverrideBadge override={override} noEffect={noEffect} now={now} />}
        {!override && noEffect && <Quiet>Nothing is refused: {noEffect}</Quiet>}
        {degraded && <Badge tone="info">Redis is down: this instance only</Badge>}
      </Line>
      <Notice>{warnings.join(' ')}</Notice>
      {limits.map((limit) => (
        <LimitUsage limit={limit} fullTone={noEffect ? 'warning' : 'danger'} />
      ))}
      <Credits {...status} />
      {days !== undefined && <UsageByDay days={days} now={now} />}
      <Line class="pt-2">{children}</Line>
    </article>
  );
}
