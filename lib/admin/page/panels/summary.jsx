import { capitalised, count, duration, plural } from '../format.js';
import { resultsUnder } from '../results.js';
import { Badge, ErrorNotice, Line, Panel, Quiet } from '../ui/widgets.jsx';

function StoreBadge({ store, state }) {
  if (store === 'memory') return <Badge tone="success">In-process store</Badge>;
  return <Badge tone={state === 'up' ? 'success' : 'danger'}>Redis is {state}</Badge>;
}

function OverloadBadge({ overloaded, mode }) {
  if (!overloaded) return <Badge tone="success">This instance is not overloaded</Badge>;
  if (mode === 'shadow') return <Badge tone="warning">This instance would be shedding</Badge>;
  return <Badge tone="danger">This instance is shedding load</Badge>;
}

function Health({ stats: { status, instances }, overload }) {
  return (
    <>
      <Quiet>{status.state === 'up' ? plural(instances, 'instance') : 'This instance only'}</Quiet>
      <StoreBadge {...status} />
      {overload && <OverloadBadge {...overload} />}
    </>
  );
}

export function Header({ data, error }) {
  const { status, owed } = data?.stats ?? {};
  const outage = status?.state === 'down' && `Redis is down: ${status.cause}. ${status.fix ?? ''}`;
  // Under `sync` the journal is seldom empty, so this is a badge and not an alert.
  const journal = owed > 0 && `This instance's journal has ${plural(owed, 'entry', 'entries')}`;
  return (
    <header>
      <Line>
        <h1 class="h4 fw-bold m-0">Rate limits</h1>
        <Quiet>Last five minutes. A request has one decision for each policy.</Quiet>
        {journal && <Badge tone="warning">{journal} to write to Redis</Badge>}
        <Line class="ms-md-auto" role="status">
          {data && !error && <Health {...data} />}
        </Line>
      </Line>
      <ErrorNotice id="trouble">{error || outage}</ErrorNotice>
    </header>
  );
}

function Figure({ label, children }) {
  return (
    <dl class="m-0">
      <dt class="small fw-normal text-body-secondary">{label}</dt>
      <dd class="m-0">{children}</dd>
    </dl>
  );
}

export function Totals({ traffic, overload }) {
  const cards = resultsUnder(overload).map((result) => {
    const { text, tone } = result;
    const total = traffic.reduce((sum, point) => sum + result.in(point), 0);
    return (
      <div key={text} class="col-6 col-md">
        <div class="card card-body rounded-4 h-100">
          <Figure label={capitalised(text)}>
            <b class={`fs-2 text-${total ? tone : 'secondary'}-emphasis`}>{count(total)}</b>
          </Figure>
        </div>
      </div>
    );
  });
  return <div class="row g-3">{cards}</div>;
}

export function Load({ mode, queued, waitMs, inFlight, inFlightLimit, shed }) {
  const longestWait = Math.round(Math.max(...Object.values(waitMs)));
  const limit = inFlightLimit ? `, of ${count(inFlightLimit)} on slowed routes` : '';
  const byPriority = Object.entries(shed).map(([name, total]) => `${count(total)} ${name}`);
  return (
    <Panel id="overload" title="Load on this instance">
      <div class="row row-cols-2 row-cols-md-4 row-gap-2">
        <Figure label="In the queue">{count(queued)}</Figure>
        <Figure label="Longest wait">{duration(longestWait)}</Figure>
        <Figure label="In flight">{count(inFlight) + limit}</Figure>
        <Figure label={`${mode === 'shadow' ? 'Shed in shadow' : 'Shed'} since start-up`}>
          {byPriority.join(' · ')}
        </Figure>
      </div>
    </Panel>
  );
}
