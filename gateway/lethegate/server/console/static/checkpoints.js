// Checkpoints with their audits, and the swaps between them.

import { admin, segment } from "./api.js";
import { ask } from "./ask.js";
import { action, badge, byId, code, element, empty, row, show, small, table, theirs } from "./dom.js";
import { changes, idsByKey, isSwapping, state } from "./state.js";
import { clipped, count, fixed, moment, number } from "./wording.js";

const BASE = "base";
const MOST_SUBJECTS = 5;
const MOST_AUDITS = 3;

changes.addEventListener("loaded", draw);
byId("add-checkpoint").addEventListener("click", add);
byId("roll-back").addEventListener("click", () => swap("Roll back", state.checkpoints.previous, "rollback"));

function draw() {
  const { checkpoints, previous, swap } = state.checkpoints;
  byId("roll-back").disabled = previous === null || isSwapping();
  show(byId("swap"), swap && swapSummary(swap));
  show(
    byId("checkpoint-list"),
    swap?.error && element("p", { class: "problem" }, swap.error),
    table(["Checkpoint", "Edit", "Subjects", "Audits", "Weights"], checkpoints.map(checkpointRow)),
    checkpoints.length === 1 && empty("No edited checkpoints yet. ", code("lethegate edit"), " makes one, and ", code("lethegate audit"), " examines it."),
  );
}

function swapSummary({ number, checkpoint, status, actor, override, pause_seconds }) {
  const outcome = { preparing: "is being prepared", rolling: "is under way", done: "is done", failed: "failed" }[status];
  return [
    [`Swap ${number} to `, code(checkpoint), ", by ", theirs(actor), `, ${outcome}`],
    status === "done" && pause_seconds !== null ? `, after a pause of ${pause_seconds.toFixed(1)} s.` : ".",
    override && [" Override: ", theirs(override)],
  ];
}

function checkpointRow(checkpoint) {
  const { id, source, method, parent, added_at, edited, erased } = checkpoint;
  const activate = action("Activate", id, () => swap("Activate", id, `checkpoints/${segment(id)}/activate`));
  activate.disabled = isSwapping();
  return row(
    [element("b", {}, code(id)), small(theirs(source))],
    id === BASE ? "None" : [theirs(method), small(parent && ["of ", code(parent), ", "], `added ${moment(added_at)}`)],
    edited.length ? [subjects(edited), small(`${number(erased.length)} of ${number(edited.length)} passed an audit`)] : "–",
    id === BASE ? "–" : audits(checkpoint),
    element("div", { class: "actions" }, id === state.checkpoints.active ? badge("teal", "Serving") : activate),
  );
}

function subjects(keys) {
  const ids = idsByKey();
  const named = keys.slice(0, MOST_SUBJECTS).map((key, index) => [index > 0 && ", ", theirs(clipped(ids.get(key) ?? key, 30))]);
  return [named, keys.length > MOST_SUBJECTS && ` and ${number(keys.length - MOST_SUBJECTS)} more`];
}

function audits({ audits }) {
  if (!audits.length) return badge("grey", "Not audited");
  const newest = audits.slice(-MOST_AUDITS).reverse().map(({ passed, created, scores, forget_set_ids = [], findings = [] }) => {
    const measured = Object.entries(scores).filter(([, value]) => value !== null);
    return element(
      "div",
      { class: "audit" },
      passed ? badge("teal", "Passed") : badge("red", "Failed"),
      ` ${moment(created)}`,
      forget_set_ids.length > 0 && [", on ", subjects(forget_set_ids)],
      small(measured.map(([name, value]) => `${name.replaceAll("_", " ")} ${fixed(value)}`).join(" · ")),
      findings.filter((finding) => !finding.passed).map((finding) => small(theirs(finding.text))),
    );
  });
  return [newest, audits.length > MOST_AUDITS && small(`and ${count(audits.length - MOST_AUDITS, "earlier audit")}`)];
}

function swap(verb, id, path) {
  const { active, checkpoints } = state.checkpoints;
  const lacksAudit = id !== BASE && !checkpoints.find((checkpoint) => checkpoint.id === id).audited;
  ask({
    title: [path === "rollback" ? "Roll back to " : "Activate ", code(id), "?"],
    text: "Requests in progress finish first, and new ones wait while the weights are swapped. If the swap fails, the present weights keep serving.",
    fields: [
      lacksAudit && element("p", { class: "warning" }, "These weights have not passed an audit for every subject."),
      element("label", {}, "Reason to override", element("input", { name: "override", maxlength: 500, autocomplete: "off" })),
      element("p", { class: "hint" }, "Needed without a passing audit, or if a subject would be neither erased nor blocked. Name nobody. It stays out of the evidence, and the next purge removes it."),
    ],
    verb,
    async run({ override }) {
      // If someone else has swapped meanwhile, a rollback would go elsewhere than this dialog says.
      const { number } = await admin("POST", path, { override: override.value.trim() || null, expected_active: active });
      return `Swap ${number} has started.`;
    },
  });
}

function add() {
  ask({
    title: "Add a checkpoint",
    text: ["Its files are checked against its manifest. It must lie within ", theirs(state.checkpoints?.stores.join(" or ") ?? "a checkpoint store"), "."],
    fields: element("label", {}, "Folder or URL, as the server sees it", element("input", { name: "source", required: true, spellcheck: "false" })),
    verb: "Add",
    async run({ source }) {
      const { id } = await admin("POST", "checkpoints", { source: source.value.trim() });
      return ["Added ", code(id), "."];
    },
  });
}
