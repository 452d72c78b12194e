// The dialogs that block, shadow or delete cases, whether one or many.

import { html } from "../vendor/preact.js";
import { admin } from "./api.js";
import { useData } from "./data.js";
import { Dialog, openDialog } from "./dialog.js";
import { theirs } from "./parts.js";
import { titleOf } from "./states.js";
import { casesByKey } from "./subjects.js";
import { clipped, count, number } from "./wording.js";

const MOST_LISTED = 5;

// The queue still lists one that was left to its erasure.
const isDeleted = ({ id }) => id === null;

// `action` is "block", "shadow" or "delete".
export const changeCases = (chosen, action, onDone) => openDialog(html`<${Change} chosen=${chosen} action=${action} onDone=${onDone} />`);

// The warnings are of the cases as they are now, which may be long after they were ticked.
function Change({ chosen, action, onDone }) {
  const { data, error } = useData("chosen", { load: () => casesByKey(chosen.map(({ key }) => key)), seconds: null });
  const remaining = data?.filter((one) => action === "delete" || !isDeleted(one));
  const cases = remaining?.length ? remaining : chosen;
  const { title, text, verb, warnings, done } = WORDS[action](cases);
  async function run() {
    // In a fixed order, as a second person approves one exact request.
    const { unchanged } = await admin("POST", "cases/bulk", { action, subjects: cases.map(({ key }) => key).sort() });
    if (unchanged === cases.length) return "That was so already, and nothing has changed.";
    return [done, unchanged > 0 && ` ${number(unchanged)} needed no change.`];
  }
  const missing = chosen.length - cases.length;
  return html`
    <${Dialog} title=${title} text=${text} verb=${verb} dangerous=${action !== "block"} ready=${Boolean(data ?? error)} run=${run} onDone=${onDone}>
      ${cases.length > 1 && listed(cases)}
      ${missing > 0 && html`<p class="notice">This leaves out ${count(missing, "case")} that somebody has deleted.</p>`}
      ${warnings.filter(Boolean).map((warning) => html`<p class="warning">${warning}</p>`)}
    <//>
  `;
}

const WORDS = {
  block: (cases) => ({
    title: ["Block ", whom(cases), "?"],
    text: "Matching requests will be refused. Blocked is not erased.",
    verb: "Block",
    warnings: [
      about(cases, ({ status, names }) => status !== "active" && names.length, "may be covered by name only, for lack of a finished fit."),
      about(cases, ({ status, names }) => status !== "active" && !names.length, "may not be covered at all, with no name and no finished fit."),
      about(cases, ({ teams }) => teams, "will stay exposed to the teams that the policy leaves out. Use Change the policy for that."),
    ],
    done: ["Set ", whom(cases), " to block."],
  }),
  shadow: (cases) => ({
    title: ["Put ", whom(cases), " in shadow?"],
    text: "Matching requests will be counted, and no longer refused. The model will give whatever it knows.",
    verb: "Stop blocking",
    warnings: [aboutErased(cases)],
    done: ["Put ", whom(cases), " in shadow."],
  }),
  delete: (cases) => ({
    title: ["Delete ", whom(cases), "?"],
    text: "Matching requests will no longer be refused, and the names and examples will be deleted from the server for good. Deleting a case does not erase anybody from the model.",
    verb: "Delete",
    warnings: [
      aboutErased(cases),
      about(cases, ({ job }) => job && !job.ended_at, "will lose an erasure that is under way."),
      about(cases, isDeleted, "will only leave the queue, having been deleted before."),
      about(cases, (one) => isDeleted(one) && one.exposed, "will stay exposed, and the queue will no longer say so."),
    ],
    done: ["Deleted ", whom(cases), "."],
  }),
};

const named = (one) => theirs(clipped(titleOf(one), 80));
const whom = (cases) => (cases.length === 1 ? named(cases[0]) : count(cases.length, "case"));

function listed(cases) {
  const rest = cases.length - MOST_LISTED;
  return html`
    <ul>
      ${cases.slice(0, MOST_LISTED).map((one) => html`<li>${named(one)}</li>`)}
      ${rest > 0 && html`<li>and ${number(rest)} more</li>`}
    </ul>
  `;
}

function about(cases, applies, text) {
  const many = cases.filter(applies).length;
  return many > 0 && `${cases.length === 1 ? "This subject" : `${number(many)} of these`} ${text}`;
}

const aboutErased = (cases) =>
  about(cases, ({ standing }) => standing.erased, "will depend on the erasure alone. After a rollback, nothing would block them.");
