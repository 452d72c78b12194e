// The dialogs that add, activate and remove a checkpoint.

import { admin, segment } from "../shared/api.js";
import { ask, Dialog, openDialog } from "../shared/dialog.js";
import { Field } from "../shared/form.js";
import { code, theirs } from "../shared/parts.js";
import { html } from "../vendor/preact.js";
import { OverrideField, Undone, useSwapPreview } from "./swap-effects.js";

export const BASE = "base";

export function activate({ id, audited }) {
  openDialog(html`<${SwapDialog} id=${id} verb="Activate" path="checkpoints/${segment(id)}/activate" lacksAudit=${id !== BASE && !audited} />`);
}

export function rollBack({ previous, active }) {
  openDialog(html`<${SwapDialog} id=${previous} verb="Roll back" path="rollback" from=${active} />`);
}

function SwapDialog({ id, verb, path, from, lacksAudit }) {
  const preview = useSwapPreview(id);
  async function run({ override }) {
    // If someone else has swapped meanwhile, this would undo other erasures than the dialog lists.
    const { number } = await admin("POST", path, { override: override.value.trim() || null, expected_active: from ?? preview.data.active });
    return `Swap ${number} has started.`;
  }
  return html`
    <${Dialog}
      title=${[path === "rollback" ? "Roll back to " : "Activate ", code(id), "?"]} verb=${verb} run=${run}
      ready=${preview.data !== undefined} dangerous=${preview.data?.no_longer_erased.length > 0}
      text="Requests in progress finish first, and new ones wait while the weights are swapped. If the swap fails, the present weights keep serving."
    >
      <${Undone} preview=${preview} />
      ${lacksAudit && html`<p class="warning">These weights have not passed an audit for every subject.</p>`}
      <${OverrideField} />
    <//>
  `;
}

export function add({ stores }) {
  ask({
    title: "Add a checkpoint",
    text: ["Its files are checked against its manifest. It must lie within ", theirs(stores.join(" or ")), "."],
    fields: html`<${Field} label="Folder or URL, as the server sees it" name="source" required />`,
    verb: "Add",
    async run({ source }) {
      const { id } = await admin("POST", "checkpoints", { source: source.value.trim() });
      return ["Added ", code(id), "."];
    },
  });
}

export function remove({ id, files }, { previous }) {
  ask({
    title: ["Remove ", code(id), "?"],
    text: [
      "It leaves this list, and can no longer be activated. Its audits stay in the evidence, and nobody's protection changes.",
      files !== "gone" && " Its files stay in their store.",
    ],
    fields: id === previous && html`<p class="warning">A rollback goes to this checkpoint now. Afterwards it goes one further back.</p>`,
    verb: "Remove",
    dangerous: true,
    async run() {
      await admin("DELETE", `checkpoints/${segment(id)}`);
      return ["Removed ", code(id), "."];
    },
  });
}
