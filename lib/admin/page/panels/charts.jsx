import { capitalised } from '../format.js';
import { resultsUnder } from '../results.js';
import { Chart } from '../ui/chart.jsx';
import { Panel, Quiet } from '../ui/widgets.jsx';

const POINT_MS = 5000;
const POINTS = 58;
/** Other instances report a little late, and a point that is partly filled looks like a drop. */
const REPORT_DELAY_MS = 3000;

export function Charts({ at, traffic, status, overload }) {
  const end = Math.floor((at - REPORT_DELAY_MS) / POINT_MS);
  const times = Array.from({ length: POINTS }, (_, index) => (end - POINTS + index) * POINT_MS);
  const points = times.map((time) => traffic.find((point) => point.at === time));

  const rates = resultsUnder(overload).map((result) => {
    const { text, tone } = result;
    const filled = text === 'allowed' || text === 'refused';
    // The rarer results are not drawn at zero, where they would hide the line of refusals.
    const zero = filled ? 0 : null;
    const values = points.map((point) => (point && (result.in(point) * 1000) / POINT_MS) || zero);
    return { label: capitalised(text), tone, filled, values };
  });
  const latencyOf = (read) => points.map((point) => (point?.batches ? read(point) : null));
  const mean = latencyOf((point) => point.latencySumMs / point.batches);
  const latencies = [
    { label: 'Mean', tone: 'primary', filled: true, values: mean },
    { label: 'Slowest', tone: 'secondary', values: latencyOf((point) => point.latencyMaxMs) },
  ];
  return (
    <>
      <Panel title="Decisions per second" width="half">
        <Chart id="rates" label="Allowed and refused over time" times={times} lines={rates} />
      </Panel>
      <Panel title="Redis latency, ms" width="half">
        {status.store === 'redis' ? (
          <Chart id="latency" label="Redis latency over time" times={times} lines={latencies} />
        ) : (
          <Quiet>Counters are kept in the process, not in Redis.</Quiet>
        )}
      </Panel>
    </>
  );
}
