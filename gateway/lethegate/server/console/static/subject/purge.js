// Removes a subject's examples from the server, while its block stays.

import { admin } from "../shared/api.js";
import { Loaded, useData } from "../shared/data.js";
import { Dialog, openDialog } from "../shared/dialog.js";
import { Button, Card, theirs } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { titleOf } from "../shared/states.js";
import { count } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

export function Purge({ subject }) {
  const open = () => openDialog(html`<${PurgeDialog} subject=${subject} />`);
  return html`
    <${Card} title="Stored personal data" actions=${canOperate() && html`<${Button} onClick=${open}>Purge<//>`}>
      <p>${held(subject)}</p>
    <//>
  `;
}

function held({ id, purged, examples }) {
  if (id === null) return "Its names and examples were deleted with the case. A purge clears what the database's files may still hold of them.";
  if (purged) return "Its examples and reports have been purged. Its id and names stay until the case is deleted.";
  return `The server holds its id, its names and ${count(examples, "example")}. A purge removes the examples and reports, and the block stays.`;
}

function PurgeDialog({ subject }) {
  const path = `subjects/${subject.key}/purge`;
  const preview = useData(path, { load: () => admin("POST", path, {}, { isRead: true }), seconds: null });
  async function run() {
    const { remains } = await admin("POST", path, { confirm: true });
    if (remains.length > 0) throw new Error(`The purge is not complete. ${remains.join(" ")}`);
    return "Purged.";
  }
  return html`
    <${Dialog}
      title=${["Purge the examples of ", theirs(titleOf(subject)), "?"]} text="This cannot be undone." verb="Purge" dangerous wide
      ready=${Boolean(preview.data)} run=${run}
    >
      <${Loaded} from=${preview}>${({ consequences }) => html`<ul>${consequences.map((text) => html`<li>${text}</li>`)}</ul>`}<//>
    <//>
  `;
}
