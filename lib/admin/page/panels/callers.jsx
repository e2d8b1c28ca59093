// The lists of callers. Each row opens the caller's dialog.
import { useState } from 'preact/hooks';
import { CallerDialog } from '../dialogs/caller.jsx';
import { OverrideBadge } from '../dialogs/policy-status.jsx';
import { count, KINDS, seconds } from '../format.js';
import { openDialog } from '../ui/dialog.jsx';
import { Field } from '../ui/form.jsx';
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
      <Quiet>{policy ? `${KINDS[kind]} · ${policy}` : KINDS[kind]}</Quiet>
      <span class="ms-auto" />
      {children}
    </Line>
  );
}

function Ranking({ callers, tone, ...panel }) {
  const top = callers.toSorted((a, b) => b.count - a.count).slice(0, MAX_TOP_ROWS);
  const rows = top.map(({ policy, ...caller }) => (
    <CallerRow key={`${policy} ${caller.id}`} policy={policy} caller={caller}>
      <b>{count(caller.count)}</b>
      <Bar value={caller.count} max={top[0].count} tone={tone} />
    </CallerRow>
  ));
  return <ListPanel rows={rows} {...panel} />;
}

export function TopCallers({ stats, policies, overload }) {
  const [chosen, setChosen] = useState('');
  const width = overload ? 'half' : 'third';
  const ranked = (ranking) =>
    stats.policies
      .filter(({ policy }) => chosen === '' || chosen === policy)
      .flatMap(({ policy, [ranking]: callers }) =>
        callers.map((caller) => ({ policy, ...caller })),
      );
  const under = chosen && ` under ${chosen}`;
  const lists = [
    ['by-requests', 'byRequests', 'primary', 'Top callers', 'Nobody has called'],
    ['by-refusals', 'byRefusals', 'danger', 'Most refused', 'No limit has refused anyone'],
    [
      'by-shadow',
      'byShadowRefusals',
      'warning',
      'Refused in shadow',
      'Nobody was refused in shadow',
    ],
  ].map(([id, ranking, tone, title, empty]) => (
    <Ranking
      {...{ id, tone, width }}
      title={title + under}
      empty={`${empty}${under}.`}
      callers={ranked(ranking)}
    />
  ));
  return (
    <>
      <Field
        id="top-policy"
        label="Show the top and the refused callers of"
        options={[['', 'All policies'], ...policies.map(({ name }) => [name])]}
        onChange={({ target }) => setChosen(target.value)}
      />
      {lists}
      {overload && (
        <Ranking
          id="by-shed"
          title={overload.mode === 'shadow' ? 'Shed in shadow' : 'Shed under overload'}
          empty="No request has been shed."
          callers={stats.byShed}
          tone="primary"
          width={width}
        />
      )}
    </>
  );
}

export function NearLimit({ alerts, now }) {
  const rows = alerts.map(({ policy, caller, limit, threshold, remaining, at }) => (
    <CallerRow key={`${policy} ${caller.id} ${limit} ${at}`} policy={policy} caller={caller}>
      <Quiet>{seconds(now - at)} ago</Quiet>
      <Badge tone="primary">{`${count(100 * threshold)}% used, ${count(remaining)} left`}</Badge>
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
