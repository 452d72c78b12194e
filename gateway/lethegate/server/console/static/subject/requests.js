// The requests that have triggered a subject since it was registered, on all replicas.

import { Card } from "../shared/parts.js";
import { number } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

const ALWAYS_SHOWN = ["refused", "shadow"];
const OUTCOMES = {
  refused: "Refused",
  shadow: "Answered in shadow",
  masked: "Masked",
  removed: "Removed from context",
  exempt: "Answered for an exempt key",
  flagged: "Flagged in moderation",
};

export function Requests({ requests }) {
  const shown = Object.keys(OUTCOMES).filter((outcome) => requests[outcome] || ALWAYS_SHOWN.includes(outcome));
  return html`
    <${Card} title="Requests" hint="Those that triggered it since it was registered.">
      <dl class="tiles">${shown.map((outcome) => html`<div><dt>${OUTCOMES[outcome]}</dt><dd><b>${number(requests[outcome])}</b></dd></div>`)}</dl>
    <//>
  `;
}
