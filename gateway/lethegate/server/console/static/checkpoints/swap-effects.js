// What every dialog that begins a swap shows: whose erasure it undoes, and the reason to go ahead regardless.

import { segment } from "../shared/api.js";
import { Loaded, useData } from "../shared/data.js";
import { Field } from "../shared/form.js";
import { code, theirs } from "../shared/parts.js";
import { stateBadge } from "../shared/states.js";
import { PagedTable } from "../shared/table.js";
import { clipped, count } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

const COLUMNS = [
  { heading: "Case", cell: ({ id, key }) => (id ? theirs(clipped(id, 60)) : [code(key), " (deleted)"]) },
  { heading: "Name", cell: ({ names }) => (names.length ? theirs(clipped(names[0], 60)) : "–") },
  { heading: "Afterwards", cell: stateBadge },
];

export const useSwapPreview = (checkpoint) => useData(`checkpoints/${segment(checkpoint)}/preview`, { seconds: null });

export const Undone = ({ preview }) => html`<${Loaded} from=${preview}>${({ no_longer_erased }) => undone(no_longer_erased)}<//>`;

function undone(cases) {
  if (!cases.length) return html`<p>This undoes no erasure.</p>`;
  const exposed = cases.filter((one) => one.exposed).length;
  const consequence = exposed
    ? `${count(exposed, "subject")} will be exposed. To avoid that, block them first.`
    : "Only their blocks will protect them.";
  return html`
    <p class="warning">${count(cases.length, "subject")} will no longer be erased. ${consequence}</p>
    <${PagedTable} label="No longer erased" columns=${COLUMNS} rows=${cases} keyOf=${({ key }) => key} size=${10} />
  `;
}

export const OverrideField = () => html`
  <${Field}
    label="Reason to override" name="override" maxlength="500"
    hint="Needed without a passing audit, or if a subject would be neither erased nor blocked. Name nobody. It stays out of the evidence, and the next purge removes it."
  />
`;
