// Who is not fully covered, and the settings of the server that weaken every block.

import { useData } from "../shared/data.js";
import { count } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

export function Coverage({ totals }) {
  const { data: policy } = useData("policy");
  const { blocked, erased } = totals.by_protection;
  const isComplete = blocked + erased === totals.cases;
  return html`
    <p id="coverage" class=${isComplete ? "notice" : "warning"}>
      ${totals.summary}${totals.fitting > 0 && ` ${count(totals.fitting, "fit")} still to finish.`}
    </p>
    ${policy && !policy.listed_terms && html`<p class="warning">This server does not match listed names, so nothing blocks a case until its fit ends.</p>`}
    ${policy?.error && html`<p class="problem">The sample of traffic could not be used: ${policy.error}</p>`}
  `;
}
