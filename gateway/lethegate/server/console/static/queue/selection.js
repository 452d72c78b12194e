// The cases that are ticked, and what can be done to them together.

import { changeCases } from "../shared/changes.js";
import { Button } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { titleOf } from "../shared/states.js";
import { count, number } from "../shared/wording.js";
import { html, useMemo, useState } from "../vendor/preact.js";
import { findCases } from "./view.js";

const MOST_CASES = 2000; // the server's limit for one page and for one change

// It is emptied when the `filters` change, so that nothing is done to a case that they now hide.
export function useSelection(filters) {
  const byKey = useMemo(() => new Map(), [filters]);
  const [, redraw] = useState();
  function set(cases, isSelected) {
    for (const one of cases) {
      if (isSelected) byKey.set(one.key, one);
      else byKey.delete(one.key);
    }
    redraw({});
  }
  return { cases: [...byKey.values()], has: ({ key }) => byKey.has(key), set };
}

export const selectColumn = (selection, isStale) => ({
  heading: "Select",
  head: html`<span class="unseen">Select</span>`,
  kind: "select",
  cell: (one) => html`
    <input
      type="checkbox" aria-label="Select ${titleOf(one)}" checked=${selection.has(one)} disabled=${isStale}
      onChange=${({ target }) => selection.set([one], target.checked)}
    />
  `,
});

export function SelectionBar({ selection, shown, matching, asked, isStale }) {
  const { cases } = selection;
  const total = html`<p class="hint" role="status">${cases.length ? `${number(cases.length)} of ${number(matching)} selected` : count(matching, "case")}</p>`;
  if (!canOperate()) return total;
  const isWholePage = shown.every(selection.has);
  const selectAll = async () => selection.set((await findCases({ ...asked, offset: 0 }, MOST_CASES)).cases, true);
  const clear = () => selection.set(cases, false);
  // The buttons stay in place without a selection, so that the keyboard comes back to one after its dialog.
  const change = (text, action) => html`<${Button} aria-disabled=${!cases.length} onClick=${() => cases.length && changeCases(cases, action, clear)}>${text}<//>`;
  return html`
    <div class="selection actions ${cases.length ? "active" : ""}" role="group" aria-label="Selection">
      <label class="check">
        <input
          type="checkbox" checked=${isWholePage} indeterminate=${!isWholePage && cases.length > 0} disabled=${isStale}
          onChange=${({ target }) => selection.set(shown, target.checked)}
        />
        <span>Select this page</span>
      </label>
      ${total}
      ${matching > shown.length && html`<${Button} kind="link" disabled=${isStale} onClick=${selectAll}>Select all ${number(Math.min(matching, MOST_CASES))}<//>`}
      ${cases.length > 0 && html`<${Button} kind="link" onClick=${clear}>Clear<//>`}
      <div class="actions">
        ${change("Block", "block")}
        ${change("Shadow", "shadow")}
        ${change("Delete", "delete")}
      </div>
    </div>
  `;
}
