// The false refusals that have been reported against a subject.

import { admin } from "../shared/api.js";
import { ask } from "../shared/dialog.js";
import { TextArea } from "../shared/form.js";
import { Button, Card } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { PagedTable } from "../shared/table.js";
import { html } from "../vendor/preact.js";
import { quoted, removable, shortened } from "./items.js";

export const COST_OF_A_REPORT = "If the text really is about the subject, the model will answer it, and perhaps others like it.";

export function Reports({ subject, texts }) {
  return html`
    <${Card}
      title="Reported false refusals" hint="Harmless texts that it is fitted to let through."
      actions=${canOperate() && html`<${Button} onClick=${() => report(subject)}>Report a false refusal<//>`}
    >
      <${PagedTable}
        label="Reported false refusals" size=${10} rows=${texts} empty="None has been reported."
        columns=${removable("Text", shortened, "Withdraw", (text) => withdraw(subject.key, text))}
      />
    <//>
  `;
}

function report({ key }) {
  ask({
    title: "Report a false refusal",
    text: `The subject is fitted again to let the text through. ${COST_OF_A_REPORT}`,
    fields: html`<${TextArea} label="The text that was refused" name="text" required />`,
    verb: "Report",
    async run({ text }) {
      await admin("POST", `detectors/${key}/false-refusals`, { text: text.value });
      return "Reported. The text passes once the fit has ended.";
    },
  });
}

export function withdraw(key, text, onDone) {
  ask({
    title: "Withdraw this report?",
    text: "The subject is fitted again without it. Until that fit has ended, the text may still pass.",
    fields: quoted(text),
    verb: "Withdraw",
    onDone,
    async run() {
      await admin("POST", `detectors/${key}/false-refusals/withdraw`, { texts: [text] });
      return "Withdrew the report.";
    },
  });
}
