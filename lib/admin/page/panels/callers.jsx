// The lists of callers. Each row opens the caller's dialog.
import { useState } from 'preact/hooks';
import { CallerDialog } from '../dialogs/caller.jsx';
import { OverrideBadge } from '../dialogs/policy-status.jsx';
import { count, KINDS, seconds } from '../format.js';
import { openDialog } from '../ui/dialog.jsx';
import { Select } from '../ui/form.jsx';
import { Badge, Bar, Line, ListPanel, Quiet } from '../ui/widgets.jsx';

const MAX_TOP_ROWS = 20;

function CallerRow({ policy, caller: { kind, id, label }, children }) {
  const open = () => openDialog(CallerDialog, { query: { policy, caller: { id, label } } });
  // `bdi` keeps right-to-left marks in a caller's text from reordering the text around it.
  return (
    <Line as="li" class="py-1">
      <button class="btn btn-link text-decoration-none text-truncate px-0 py-1" onClick={open}>
        <bdi>{label}</bdi>
      </button>
      <Quiet>{`${KINDS[kind]} · ${policy}`}</Quiet>
      <span class="ms-auto" />
      {children}
    </Line>
  );
}

export function TopCallers({ stats, policies }) {
  const [chosen, setChosen] = useState('');
  const activities = stats.policies.filter(({ policy }) => chosen === '' || chosen === policy);
  function rowsOf(ranking, tone) {
    const top = activities
      .flatMap(({ policy, [ranking]: callers }) => callers.map((caller) => ({ policy, ...caller })))
      .sort((a, b) => b.count - a.count)
      .slice(0, MAX_TOP_ROWS);
    return top.map(({ policy, ...caller }) => (
      <CallerRow key={`${policy} ${caller.id}`} policy={policy} caller={caller}>
        <b>{count(caller.count)}</b>
        <Bar value={caller.count} max={top[0].count} tone={tone} />
      </CallerRow>
    ));
  }
  const filter = (
    <Select
      id="top-policy"
      class="form-control w-50 py-0"
      aria-label="Policy of the top callers"
      options={[['', 'All policies'], ...policies.map(({ name }) => [name])]}
      onChange={({ target }) => setChosen(target.value)}
    />
  );
  return (
    <>
      <ListPanel
        id="by-requests"
        title="Top callers"
        width="third"
        control={filter}
        rows={rowsOf('byRequests', 'primary')}
        empty="Nobody has called."
      />
      <ListPanel
        id="by-refusals"
        title="Most refused"
        width="third"
        rows={rowsOf('byRefusals', 'danger')}
        empty="Nobody has been refused."
      />
      <ListPanel
        id="by-shadow"
        title="Refused in shadow only"
        width="third"
        rows={rowsOf('byShadowRefusals', 'warning')}
        empty="No policy in shadow mode would have refused anyone."
      />
    </>
  );
}

export function NearLimit({ alerts, now }) {
  const rows = alerts.map(({ policy, caller, limit, quota, remaining, at }) => (
    <CallerRow key={`${policy} ${caller.id} ${limit} ${at}`} policy={policy} caller={caller}>
      <Quiet>{seconds(now - at)} ago</Quiet>
      <Badge tone="primary">{`${count(quota - remaining)} of ${count(quota)}`}</Badge>
    </CallerRow>
  ));
  const empty = 'Nobody has come near a limit.';
  return (
    <ListPanel id="near-limit" title="Near their limit" width="half" rows={rows} empty={empty} />
  );
}

export function Overrides({ overrides, more, now }) {
  const rows = overrides.map(({ policy, caller, noEffect, ...override }) => (
    <CallerRow key={`${policy} ${caller.id}`} policy={policy} caller={caller}>
      <OverrideBadge override={override} noEffect={noEffect} now={now} />
    </CallerRow>
  ));
  if (more) rows.push(<li key="more">There are more. Look a caller up to see its own.</li>);
  const empty = 'Every caller has the limits of its policy.';
  return (
    <ListPanel id="overrides" title="Overrides and bans" width="half" rows={rows} empty={empty} />
  );
}
