// What a row of the queue says of its case.

import { theirs } from "../shared/parts.js";
import { subjectLink } from "../shared/routes.js";
import { dueBadge, stateBadge, titleOf } from "../shared/states.js";
import { clipped, number } from "../shared/wording.js";
import { html } from "../vendor/preact.js";
import { changeView } from "./view.js";

export const caseColumns = (order) => [
  { ...sortable("Subject", ["name", "-name"], order), cell: subject },
  { ...sortable("Protection", ["protection", "-protection"], order), cell: protection },
  { ...sortable("Attention", ["attention"], order), cell: ({ reasons }) => reasons.map(reason) },
  { ...sortable("Due", ["due", "-due"], order), cell: dueDate },
  { ...sortable("Refused", ["-requests", "requests"], order), kind: "number", cell: refusals },
];

// The heading leads through its `orders` in turn. The keyboard has the list under Order, so it does not stop here.
function sortable(heading, orders, order) {
  const next = orders[(orders.indexOf(order) + 1) % orders.length];
  return {
    heading,
    head: html`<button type="button" class="sort" tabindex="-1" onClick=${() => changeView({ order: next })}>${heading}</button>`,
    sorted: orders.includes(order) ? (order.startsWith("-") ? "descending" : "ascending") : undefined,
  };
}

function subject(one) {
  const { id, key, names } = one;
  const others = names.length > 1 && ["also ", theirs(clipped(names.slice(1).join("; "), 60))];
  const remarks = [id === null ? "deleted" : names.length > 0 && theirs(clipped(id, 60)), others].filter(Boolean);
  return html`<a href=${subjectLink(key)}>${theirs(clipped(titleOf(one), 80))}</a>${remarks.map((remark) => html`<small>${remark}</small>`)}`;
}

function protection(one) {
  const fit = one.progress?.fraction > 0 ? html`<progress value=${one.progress.fraction} aria-label="Progress of the fit" />` : "waits for its fit";
  return html`
    ${stateBadge(one)}
    ${one.protection === "blocked" && html`<small>not erased</small>`}
    ${showsErasure(one) && html`<small>${one.job.summary}</small>`}
    ${one.status === "fitting" && html`<small>${fit}</small>`}
  `;
}

// The column of reasons has the erasures that need a person.
const showsErasure = ({ job, reasons }) =>
  job && (!job.ended_at || job.status === "nothing_to_erase") && !reasons.some(({ text }) => text === job.summary);

const reason = ({ text, details }) => html`<p>${text}${details.map((detail) => html`<small>${detail}</small>`)}</p>`;

const dueDate = ({ due }) => due && html`<time>${due.date}</time>${due.status !== "later" && dueBadge(due)}`;

function refusals({ requests }) {
  const others = { masked: "masked", removed: "removed", flagged: "flagged", shadow: "in shadow", exempt: "exempt" };
  const counted = Object.entries(others).filter(([outcome]) => requests[outcome] > 0);
  return [number(requests.refused), counted.map(([outcome, words]) => html`<small>${number(requests[outcome])} ${words}</small>`)];
}
