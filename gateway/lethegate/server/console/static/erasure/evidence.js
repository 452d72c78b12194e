// The download of a subject's signed evidence.

import { download } from "../shared/api.js";
import { Button, Card, code } from "../shared/parts.js";
import { html } from "../vendor/preact.js";

export const EvidencePanel = ({ subject: { key } }) => html`
  <${Card}
    title="Evidence"
    actions=${html`<${Button} onClick=${() => download(`subjects/${key}/evidence.zip`, `evidence-${key}.zip`)}>Download the evidence<//>`}
  >
    <p>
      A signed record of what was done and when, as of now, with a page to print. It holds no name, so note its key ${code(key)} on the ticket.
    </p>
  <//>
`;
