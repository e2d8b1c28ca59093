// A caller's limits and usage under one policy.
import { count, duration, KINDS, overrideSummary, plural, seconds } from '../format.js';
import { Badge, Bar, Line, Notice, Quiet } from '../ui/widgets.jsx';

function windowText({ quota, rate, windowMs, period }) {
  if (windowMs === 0) return 'at once';
  if (period) return `per ${period}`;
  return `${rate === quota ? '' : `refilling by ${count(rate)} `}per ${duration(windowMs)}`;
}

function LimitUsage({ limit, fullTone }) {
  const { quota, used, remaining, windowMs, resetMs, soft } = limit;
  return (
    <Line class="justify-content-between py-2">
      <span>{`${count(used)} of ${count(quota)} used, ${windowText(limit)}`}</span>
      {soft && <Quiet>soft: it never refuses</Quiet>}
      {used > 0 && windowMs > 0 && <Quiet>resets in {seconds(resetMs)}</Quiet>}
      <Bar value={used} max={quota} tone={remaining > 0 || soft ? 'primary' : fullTone} />
    </Line>
  );
}

function StateBadge({ refuses, retryAfterMs, limits, noEffect, hold = 'Refused' }) {
  if (!refuses)
    return <Badge tone="success">{limits.length > 0 ? 'Allowed' : 'Not limited'}</Badge>;
  if (noEffect) return <Badge tone="warning">Allowed, but would be refused</Badge>;
  return (
    <Badge tone="danger">{retryAfterMs ? `${hold} for ${seconds(retryAfterMs)}` : hold}</Badge>
  );
}

export function OverrideBadge({ override, noEffect, now }) {
  const text = overrideSummary(override, now);
  const isBan = override.limit === 'deny';
  if (!noEffect) return <Badge tone={isBan ? 'danger' : 'primary'}>{text}</Badge>;
  return <Badge tone="warning">{`${isBan ? 'Ban' : text} has no effect: ${noEffect}`}</Badge>;
}

export function PolicyStatus({ status, now, children }) {
  const { policy, caller, override, source, limits, credits, degraded, noEffect, warnings } =
    status;
  return (
    <article class="border-bottom pb-3 mb-3">
      <Line>
        <h3 class="h6 fw-bold m-0">{policy}</h3>
        <Quiet>
          {KINDS[caller.kind]} {caller.kind !== 'global' && <bdi>{caller.label}</bdi>} · {source}
        </Quiet>
        <StateBadge {...status} />
        {credits > 0 && <Badge tone="primary">{plural(credits, 'credit')}</Badge>}
        {override && <OverrideBadge override={override} noEffect={noEffect} now={now} />}
        {!override && noEffect && <Quiet>Nothing is refused: {noEffect}</Quiet>}
        {degraded && <Badge tone="info">Redis is down: this instance only</Badge>}
      </Line>
      <Notice>{warnings.join(' ')}</Notice>
      {limits.map((limit) => (
        <LimitUsage limit={limit} fullTone={noEffect ? 'warning' : 'danger'} />
      ))}
      {children}
    </article>
  );
}
