import { ConfirmPolicyChange } from '../dialogs/confirm.jsx';
import { UsageDialog } from '../dialogs/limit-usage.jsx';
import { PolicyEditor } from '../dialogs/policy-editor.jsx';
import { count, summary } from '../format.js';
import { RESULTS } from '../results.js';
import { openDialog } from '../ui/dialog.jsx';
import { Badge, Button, Line, ListPanel, Quiet } from '../ui/widgets.jsx';

const MODE_TONES = { enforce: 'success', shadow: 'warning', off: 'secondary' };

function PolicyRow({ name: policy, mode, options, changes, counts }) {
  const isChanged = Object.keys(changes).length > 0;
  const otherLimits = Object.entries({ ...options.tiers, ...options.countries }).map(
    ([name, limit]) => `${name}: ${summary(limit)}`,
  );
  if (options.plan) otherLimits.unshift("a customer's plan comes first");
  if (options.block) otherLimits.push(`blocks for ${summary(options.block)}`);
  const traffic = RESULTS.filter((result) => counts && result.in(counts) > 0).map(
    (result) => `${count(result.in(counts))} ${result.text}`,
  );

  const tiers = Object.keys(options.tiers ?? {});
  const seen = { ...options, mode };
  const [modeText, nextMode] = mode === 'enforce' ? ['Shadow', 'shadow'] : ['Enforce', 'enforce'];
  const restore = () => openDialog(ConfirmPolicyChange, { policy, seen });
  const switchMode = () =>
    openDialog(ConfirmPolicyChange, { policy, seen, changes: { mode: nextMode } });
  return (
    <li class="row g-0 gap-1 align-items-center border-top py-2">
      <Line class="col-md">
        <b>{policy}</b>
        <Badge tone={MODE_TONES[mode]}>{mode}</Badge>
        {isChanged && <Badge tone="primary">changed</Badge>}
      </Line>
      <div class="col-md-3 d-grid">
        {summary(options.limit)} by {summary(options.by ?? 'ip')}
        <Quiet>{otherLimits.join(' · ')}</Quiet>
      </div>
      <small class="col-md text-body-secondary">{traffic.join(' · ') || 'No traffic'}</small>
      <Line class="col-md-4 justify-content-md-end">
        {isChanged && <Button onClick={restore}>Restore</Button>}
        <Button onClick={() => openDialog(UsageDialog, { policy, tiers })}>Usage</Button>
        <Button onClick={switchMode}>{modeText}</Button>
        <Button onClick={() => openDialog(PolicyEditor, { policy, seen })}>Edit</Button>
      </Line>
    </li>
  );
}

export function Policies({ policies, stats }) {
  const counts = new Map(stats.policies.map((activity) => [activity.policy, activity.counts]));
  const rows = policies.map((policy) => (
    <PolicyRow key={policy.name} {...policy} counts={counts.get(policy.name)} />
  ));
  const empty = 'The app has no policies.';
  return <ListPanel id="policies" title="Policies" rows={rows} empty={empty} scrolls={false} />;
}
