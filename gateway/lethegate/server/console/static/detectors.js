// The table of detectors, with each subject's state.

import { admin, segment } from "./api.js";
import { ask } from "./ask.js";
import { action, badge, byId, code, element, empty, row, show, small, table, theirs } from "./dom.js";
import { downloadEvidence, dueDate, editDueDate } from "./evidence.js";
import { suggestFacts } from "./facts.js";
import { editNames } from "./names.js";
import { editPolicy, policyNote } from "./policy.js";
import { changes, state } from "./state.js";
import { clipped, count, number, percent } from "./wording.js";

const MOST_ROWS = 50;
const HEADINGS = ["Detector", "Subject", "Status", "Mode", "Recall", "False refusals", "Actions"];
const STATES = {
  unblocked: ["grey", "Not blocked"],
  blocked: ["amber", "Blocked"],
  edited: ["violet", "Edited"],
  audited: ["violet", "Audited"],
  live: ["violet", "Edit live"],
};

changes.addEventListener("loaded", draw);
byId("filter").addEventListener("input", () => state.detectors && draw());

function draw() {
  const { detectors } = state.detectors;
  const subjects = new Map(state.subjects.subjects.map((subject) => [subject.key, subject]));
  // An edit outlives its detector.
  const orphans = state.subjects.subjects.filter((subject) => subject.id === null && subject.state !== "unblocked");
  const wanted = byId("filter").value.trim().toLowerCase();
  const found = [...detectors, ...orphans].filter(({ id, key, names = [] }) =>
    [id ?? "", key, ...names].some((text) => text.toLowerCase().includes(wanted)),
  );
  const rows = found.slice(0, MOST_ROWS).map((item) => (item.id === null ? orphanRow(item) : detectorRows(item, subjects.get(item.key))));
  const none = wanted ? "No detector matches the filter." : "No detectors yet, so nothing is refused. Add a forget set to block a subject.";
  show(byId("policy"), policySummary());
  show(
    byId("detector-list"),
    state.policy.error && element("p", { class: "problem" }, `The traffic sample could not be used: ${state.policy.error}`),
    rows.length ? table(HEADINGS, rows) : empty(none),
    found.length > MOST_ROWS && empty(`And ${number(found.length - MOST_ROWS)} more. Use the filter to find one.`),
  );
}

function policySummary() {
  const { version, budget, listed_terms, recalibrating } = state.policy;
  const parts = [`Policy ${version}`, `false-refusal budget ${percent(budget)}`];
  return [...parts, !listed_terms && "listed names are off", recalibrating && "recalibrating"].filter(Boolean).join(" · ");
}

function detectorRows(detector, subject) {
  const { id, key, names, mode, quality } = detector;
  const holds = detector.purged ? "examples purged" : count(detector.examples, "example");
  const main = row(
    [element("b", {}, theirs(id)), small(names.length > 0 && [theirs(clipped(names.join("; "), 60)), " · "], holds, " · ", code(key))],
    subject && subjectState(subject),
    status(detector),
    [mode === "block" ? "Block" : "Shadow", policyNote(detector.policy)],
    [percent(quality?.recall), quality && small(`of ${number(quality.held_out_examples)} held out`)],
    [percent(quality?.false_refusal_rate), quality && small(`of ${number(quality.background_requests)} background`)],
    element(
      "div",
      { class: "actions" },
      names.length > 0 && action("Names", id, () => editNames(id)),
      names.length > 0 && !detector.purged && action("Facts", id, () => suggestFacts(id)),
      action("Policy", id, () => editPolicy(detector)),
      mode === "block" ? action("Shadow", id, () => changeMode(id, "shadow")) : action("Block", id, () => changeMode(id, "block")),
      subject && action("Due", id, () => editDueDate(id, subject)),
      action("Evidence", id, () => downloadEvidence(key)),
      action("Delete", id, () => remove(id)),
    ),
  );
  const notes = [
    ...(detector.error ? [element("p", { class: "problem" }, detector.error)] : []),
    ...detector.warnings.map((warning) => element("p", { class: "warning" }, warning)),
  ];
  return [main, notes.length > 0 && element("tr", { class: "notes" }, element("td", { colspan: HEADINGS.length }, notes))];
}

const orphanRow = (subject) => row(["Deleted detector", small(code(subject.key))], subjectState(subject), "–", "–", "–", "–", element("div", { class: "actions" }, action("Evidence", subject.key, () => downloadEvidence(subject.key))));

function subjectState({ state, blocked, checkpoint, standing, due }) {
  const detail = checkpoint ? ["in ", code(checkpoint), blocked ? ", and blocked" : ", not blocked"] : blocked && "not erased";
  const remark = standing.erased ? standing.caution : checkpoint && standing.summary;
  return [standing.erased ? badge("teal", "Erased") : badge(...STATES[state]), detail && small(detail), remark && small(remark), dueDate(due)];
}

function status({ status, progress, version, active_version }) {
  const inForce = active_version === version || active_version === null ? "" : `; ${active_version} is in force`;
  const versions = small(`version ${version}${inForce}`);
  if (status !== "fitting") return [status === "active" ? badge("teal", "Active") : badge("red", "Failed"), versions];
  const bar = element("progress", { value: progress?.fraction ?? 0, "aria-label": "Progress of the fit" });
  return [badge("blue", "Fitting"), " ", bar, progress && small(progress.stage), versions];
}

function changeMode(id, mode) {
  const blocks = mode === "block";
  ask({
    title: blocks ? ["Block ", theirs(id), "?"] : ["Put ", theirs(id), " in shadow mode?"],
    text: blocks
      ? "Requests that trigger it will be refused. Blocked is not erased."
      : "The model will answer about this subject again. Triggers will still be counted.",
    verb: blocks ? "Block" : "Stop blocking",
    dangerous: !blocks,
    async run() {
      await admin("PATCH", `detectors/${segment(id)}`, { mode });
      return [theirs(id), ` is set to ${mode}.`];
    },
  });
}

function remove(id) {
  ask({
    title: ["Delete ", theirs(id), "?"],
    text: "Its subject will no longer be refused, and its forget set will be deleted from the server for good.",
    verb: "Delete",
    dangerous: true,
    async run() {
      await admin("DELETE", `detectors/${segment(id)}`);
      return ["Deleted ", theirs(id), "."];
    },
  });
}
