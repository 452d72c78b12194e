// Who is not fully covered, and whatever in the server makes the queue say more than is true of it.

import { useData } from "../shared/data.js";
import { theirs } from "../shared/parts.js";
import { pageLink } from "../shared/routes.js";
import { count } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

export function Coverage({ totals }) {
  const [{ data: policy }, { data: fleet }] = [useData("policy"), useData("replicas")];
  const behind = fleet?.replicas.filter(({ policy_version }) => policy_version < fleet.policy_version) ?? [];
  const { blocked, erased } = totals.by_protection;
  const isComplete = blocked + erased === totals.cases;
  return html`
    <p id="coverage" class=${isComplete ? "notice" : "warning"}>
      ${totals.summary}${totals.fitting > 0 && ` ${count(totals.fitting, "fit")} still to finish.`}
    </p>
    ${behind.length > 0 && html`
      <p class="warning">
        The newest changes are not yet in force on ${theirs(behind.map(({ name }) => name).join(", "))}. See <a href=${pageLink("replicas")}>Replicas</a>.
      </p>
    `}
    ${policy && !policy.listed_terms && html`<p class="warning">This server does not match listed names, so nothing blocks a case until its fit ends.</p>`}
    ${policy?.error && html`<p class="problem">The sample of traffic could not be used: ${policy.error}</p>`}
  `;
}
