import { get } from './api.js';
import { informCallerDialog } from './caller-dialog.js';
import { showCallerLists } from './caller-lists.js';
import { showCharts } from './charts.js';
import { badge, byId, fill } from './dom.js';
import { showLookUp } from './look-up.js';
import { showPolicies } from './policy-list.js';
import { showSummary } from './summary.js';

const REFRESH_MS = 2000;
let timer;
let latestRound = 0;

function show([stats, policies, overrides]) {
  informCallerDialog(stats, policies);
  showSummary(stats);
  showCharts(stats);
  showCallerLists(stats, policies, overrides);
  showLookUp(policies);
  showPolicies(policies, stats);
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  // An answer that a later round has overtaken would put back what was just changed.
  const round = ++latestRound;
  try {
    const answers = await Promise.all(['stats', 'policies', 'overrides'].map(get));
    if (round === latestRound) show(answers);
  } catch (error) {
    if (round === latestRound)
      fill(byId('health'), badge(`Not up to date. ${error.message}`, 'refused'));
  }
  if (round === latestRound) timer = setTimeout(refresh, REFRESH_MS);
}

for (const close of document.querySelectorAll('dialog .close'))
  close.addEventListener('click', () => close.closest('dialog').close());
addEventListener('changed', refresh);
document.addEventListener('visibilitychange', refresh);
refresh();
