// Whatever would make a page say more than is true of the server right now.

import { useData, whyOutdated } from "../shared/data.js";
import { theirs } from "../shared/parts.js";
import { pageLink } from "../shared/routes.js";
import { html } from "../vendor/preact.js";

const behind = (fleet) => fleet.replicas.filter(({ policy_version }) => policy_version < fleet.policy_version);
const isMixed = (fleet) => new Set(fleet.replicas.map(({ checkpoint }) => checkpoint)).size > 1;

export function Doubts() {
  const { data: fleet, error } = useData("replicas", { seconds: (found) => (behind(found).length || isMixed(found) ? 1 : 5) });
  const cause = whyOutdated.use() ?? error?.message;
  const names = fleet ? behind(fleet).map(({ name }) => name) : [];
  const warning = (text) => html`<p class="warning">${text} See <a href=${pageLink("replicas")}>Replicas</a>.</p>`;
  return html`
    <p class="problem outdated" role="alert">${cause && `${cause} What is shown may be out of date.`}</p>
    ${names.length > 0 && warning(["The newest changes are not yet in force on ", theirs(names.join(", ")), "."])}
    ${fleet && isMixed(fleet) && warning("A swap has reached only some replicas. A subject who is shown as erased may not be erased on all of them.")}
  `;
}
