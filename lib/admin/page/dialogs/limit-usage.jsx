// How much callers use of a policy's limits, and whom a lower one would have refused.
import { useState } from 'preact/hooks';
import { usePolling } from '../api.js';
import { count, moment, plural } from '../format.js';
import { Chart, compact } from '../ui/chart.jsx';
import { Dialog } from '../ui/dialog.jsx';
import { Field } from '../ui/form.jsx';
import { ErrorNotice, Notice, Quiet } from '../ui/widgets.jsx';

function UsagePlot({ rate, since, levels, callers, median, p99, max, limit, reason }) {
  const barsOf = (isLimit) =>
    callers.map((n, at) => ((at === levels.length - 1) === isLimit ? n : null));
  const lines = [
    {
      label: 'Callers who used at least this',
      tone: 'primary',
      filled: true,
      values: barsOf(false),
    },
    { label: 'Reached the limit', tone: 'danger', filled: true, values: barsOf(true) },
  ];
  return (
    <section class="mt-3">
      <h3 class="h6 fw-bold mb-0">{rate}</h3>
      <Quiet>Since {moment(since)}. A caller counts once in each window.</Quiet>
      <Chart label={`Callers by their use of ${rate}`} names={levels.map(compact)} lines={lines} />
      <p class="mb-0">
        {max > 0 &&
          `Half use at most ${count(median)}, 99% at most ${count(p99)}, and the busiest about ${count(max)}. `}
        The limit was reached {plural(callers.at(-1), 'time')}.
      </p>
      <p class="mb-0">{limit ? `Suggested limit: ${limit}` : `No limit to suggest. ${reason}`}</p>
    </section>
  );
}

function UsagePlots({ policy, tier }) {
  const { data, error } = usePolling('policies/usage', { policy, tier });
  return (
    <>
      <ErrorNotice>{error}</ErrorNotice>
      {data?.map((plot) => (
        <UsagePlot key={plot.rate} {...plot} />
      ))}
      {data?.length === 0 && (
        <Notice>There is no limit with a window here. A token bucket has none.</Notice>
      )}
    </>
  );
}

export function UsageDialog({ policy, tiers, close }) {
  const [tier, setTier] = useState('');
  return (
    <Dialog id="usage" title={`What callers use of ${policy}`} close={close}>
      {tiers.length > 0 && (
        <Field
          label="Tier"
          options={[['', 'No tier'], ...tiers.map((name) => [name])]}
          onChange={({ target }) => setTier(target.value)}
        />
      )}
      <UsagePlots key={tier} policy={policy} tier={tier || undefined} />
      <Quiet>Callers with a plan or an override are left out.</Quiet>
    </Dialog>
  );
}

/** For the confirmation of a change. Without `refusals`, the figures could not be read. */
export function Refusals({ refusals }) {
  if (!refusals) return <Notice>Whom this would refuse is unknown: Redis gave no figures.</Notice>;
  return refusals.map(({ tier, rate, requests, refused, callers, since }) => {
    const limit = tier ? `${rate} for the tier ${tier}` : rate;
    if (!requests)
      return <Notice>No figures tell whom {limit} would refuse. Shadow mode can.</Notice>;
    return (
      <Notice tone={refused ? 'warning' : 'success'}>
        Since {moment(since)}, {limit} would have refused {count(refused)} of{' '}
        {plural(requests, 'request')}. Callers would have reached it {plural(callers, 'time')}.
      </Notice>
    );
  });
}
