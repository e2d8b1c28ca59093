import { render } from 'preact';
import { useErrorBoundary } from 'preact/hooks';
import { Overview, usePolling } from './api.js';
import { NearLimit, Overrides, TopCallers } from './panels/callers.jsx';
import { Charts } from './panels/charts.jsx';
import { AllChanges } from './panels/history.jsx';
import { LookUp } from './panels/look-up.jsx';
import { Policies } from './panels/policies.jsx';
import { Routes } from './panels/routes.jsx';
import { Header, Load, Totals } from './panels/summary.jsx';
import { openDialogs } from './ui/dialog.jsx';

function Panels({ stats, overload, policies, overrides, more, history }) {
  // `stats.at` is the time on the store's clock. The browser's clock may be far from it.
  return (
    <>
      <Totals traffic={stats.traffic} overload={overload} />
      {overload && <Load {...overload} />}
      <Charts {...stats} overload={overload} />
      <TopCallers stats={stats} policies={policies} overload={overload} />
      <LookUp policies={policies} />
      <Policies stats={stats} policies={policies} />
      <Routes policies={policies} />
      <NearLimit alerts={stats.nearLimit} now={stats.at} />
      <Overrides overrides={overrides} more={more} now={stats.at} />
      <AllChanges policies={policies} overrides={overrides} history={history} />
    </>
  );
}

function Page() {
  const overview = usePolling('overview');
  const [crash] = useErrorBoundary();
  if (crash) return <Header error={`The page has failed. Reload it. ${crash.message}`} />;
  return (
    <Overview.Provider value={overview}>
      <main>
        <Header {...overview} />
        {overview.data && <Panels {...overview.data} />}
      </main>
      {openDialogs.value}
    </Overview.Provider>
  );
}

const darkMode = matchMedia('(prefers-color-scheme: dark)');
function applyTheme() {
  document.documentElement.dataset.bsTheme = darkMode.matches ? 'dark' : 'light';
}
darkMode.addEventListener('change', applyTheme);
applyTheme();

render(<Page />, document.getElementById('page'));
