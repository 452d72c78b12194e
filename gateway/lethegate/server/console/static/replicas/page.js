// The replicas that hold a lease, and whether each has caught up.

import { Loaded, useData } from "../shared/data.js";
import { badge, Card, code, Page, theirs } from "../shared/parts.js";
import { Table } from "../shared/table.js";
import { html } from "../vendor/preact.js";

export function ReplicasPage() {
  const active = useData("checkpoints").data?.active;
  const columns = (newest) => [
    { heading: "Replica", cell: ({ name }) => html`<b>${theirs(name)}</b>` },
    {
      heading: "Policy",
      cell: ({ policy_version: own }) => [`${own} `, own < newest ? badge("amber", `Behind ${newest}`) : badge("teal", "Current")],
    },
    {
      heading: "Checkpoint",
      cell: ({ checkpoint }) => [code(checkpoint), " ", active && checkpoint !== active && badge("amber", "Not the active one")],
    },
  ];
  return html`
    <${Page} title="Replicas" hint="A change is in force everywhere only once every replica is current.">
      <${Card}>
        <${Loaded} from=${useData("replicas")}>
          ${({ replicas, policy_version }) => html`
            <${Table} label="Replicas" columns=${columns(policy_version)} rows=${replicas} empty="No replica is running." />
          `}
        <//>
      <//>
    <//>
  `;
}
