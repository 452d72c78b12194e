// Why a request was refused: finds decision records, and exports them.

import { admin, download } from "./api.js";
import { byId, code, element, empty, onSubmit, row, show, small, table, theirs } from "./dom.js";
import { idsByKey, state } from "./state.js";
import { fixed, moment, number } from "./wording.js";

const OUTCOMES = ["refused", "masked", "removed", "exempt", "flagged", "shadow"];
const HEADINGS = ["When", "What happened", "Detector", "Key", "Margin", "Policy", "Checkpoint"];
const form = byId("decision-form");
const capital = (word) => word[0].toUpperCase() + word.slice(1);

form.elements.outcome.append(...OUTCOMES.map((outcome) => element("option", { value: outcome }, capital(outcome))));

function filters() {
  const { request, outcome } = form.elements;
  return Object.fromEntries(Object.entries({ request_id: request.value.trim(), outcome: outcome.value }).filter(([, value]) => value));
}

const detector = (key, ids) => (ids.get(key) ? theirs(ids.get(key)) : code(key));

function holder(keyId) {
  const name = state.keys?.keys.find(({ id }) => id === keyId)?.name; // only an admin has the list
  return name ? theirs(name) : code(keyId);
}

let searches = 0;

async function search(wanted, earlier = [], before = {}) {
  const own = ++searches;
  const page = await admin("GET", `decisions?${new URLSearchParams({ ...wanted, ...before })}`);
  if (own !== searches) return;
  const [found, ids] = [[...earlier, ...page.decisions], idsByKey()];
  const rows = found.map((one) =>
    row(
      moment(one.at),
      [one.reason, element("br", {}), small(code(one.request_id))],
      detector(one.detector, ids),
      [holder(one.key), one.team && [" ", theirs(one.team)]],
      fixed(one.margin),
      one.policy_version,
      code(one.checkpoint),
    ),
  );
  const older = () => reporting(search(wanted, found, { before: page.next }));
  const nothing = wanted.request_id ? "No record has this request id. No detector acted on it, or its record has expired." : "No record matches.";
  byId("decision-list").replaceChildren(); // an equal-looking button would keep the last search's listener
  show(
    byId("decision-list"),
    rows.length ? table(HEADINGS, rows) : empty(nothing, ` Records are kept for ${number(page.retention_days)} days.`),
    page.next && element("button", { type: "button", click: older }, "Show older"),
  );
}

const exportAs = (format) =>
  download(`decisions/export?${new URLSearchParams({ ...filters(), format })}`, format === "otlp" ? "decision-spans.jsonl" : "decisions.jsonl");

async function showCounts() {
  const [{ counts }, ids] = [await admin("GET", "decision-counts"), idsByKey()];
  const rows = Object.entries(counts).map(([key, own]) => row(detector(key, ids), ...OUTCOMES.map((outcome) => number(own[outcome]))));
  show(byId("decision-counts"), rows.length ? table(["Detector", ...OUTCOMES.map(capital)], rows) : empty("No detector has triggered."));
}

function reporting(work) {
  const problem = form.querySelector("[role=alert]");
  show(problem);
  work.catch((error) => show(problem, error.message));
}

onSubmit(form, () => search(filters()));
for (const button of form.querySelectorAll("[data-format]")) button.addEventListener("click", () => reporting(exportAs(button.dataset.format)));
byId("decision-counts").parentElement.addEventListener("toggle", ({ target }) => target.open && reporting(showCounts()));
