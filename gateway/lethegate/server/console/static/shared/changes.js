// The dialogs that block, shadow or delete cases, whether one or many.

import { html } from "../vendor/preact.js";
import { admin } from "./api.js";
import { ask } from "./dialog.js";
import { theirs } from "./parts.js";
import { titleOf } from "./states.js";
import { clipped, count, number } from "./wording.js";

const MOST_LISTED = 5;

export function changeMode(cases, mode, onDone) {
  const blocks = mode === "block";
  const unfitted = cases.filter(({ status }) => status !== "active").length;
  ask({
    title: blocks ? ["Block ", whom(cases), "?"] : ["Put ", whom(cases), " in shadow?"],
    text: blocks
      ? "Matching requests will be refused. Blocked is not erased."
      : "Matching requests will be counted, and no longer refused. The model will give whatever it knows.",
    fields: [
      listed(cases),
      blocks && unfitted > 0 && html`<p class="warning">${count(unfitted, "case")} may be covered by name only, for lack of a finished fit.</p>`,
      !blocks && aboutErasures(cases),
    ],
    verb: blocks ? "Block" : "Stop blocking",
    dangerous: !blocks,
    onDone,
    async run() {
      const { unchanged } = await send(mode, cases);
      const already = cases.length > 1 && unchanged > 0 && ` ${number(unchanged)} had that mode already.`;
      return ["Set ", whom(cases), ` to ${mode}.`, already];
    },
  });
}

export function remove(cases, onDone) {
  ask({
    title: ["Delete ", whom(cases), "?"],
    text: "Matching requests will no longer be refused, and the names and examples will be deleted from the server for good. Deleting a case does not erase anybody from the model.",
    fields: [listed(cases), aboutErasures(cases)],
    verb: "Delete",
    dangerous: true,
    onDone,
    async run() {
      await send("delete", cases);
      return ["Deleted ", whom(cases), "."];
    },
  });
}

const send = (action, cases) => admin("POST", "cases/bulk", { action, subjects: cases.map(({ key }) => key) });

const named = (one) => theirs(clipped(titleOf(one), 80));
const whom = (cases) => (cases.length === 1 ? named(cases[0]) : count(cases.length, "case"));

function listed(cases) {
  if (cases.length === 1) return null;
  const rest = cases.length - MOST_LISTED;
  return html`
    <ul>
      ${cases.slice(0, MOST_LISTED).map((one) => html`<li>${named(one)}</li>`)}
      ${rest > 0 && html`<li>and ${number(rest)} more</li>`}
    </ul>
  `;
}

function aboutErasures(cases) {
  const erased = cases.filter(({ protection }) => protection === "erased").length;
  const who = cases.length === 1 ? "This subject is" : `${number(erased)} of these ${erased === 1 ? "is" : "are"}`;
  return erased > 0 && html`<p class="warning">${who} erased only from the checkpoint now served. After a rollback, nothing would block them.</p>`;
}
