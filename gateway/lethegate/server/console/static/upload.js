// The dialog that registers a forget set. The server reads the file, as it does for the commands.

import { admin, segment } from "./api.js";
import { announce, byId, element, onSubmit, show, small, theirs } from "./dom.js";
import { state, statePoll } from "./state.js";
import { clipped, count, number } from "./wording.js";

const MOST_MEBIBYTES = 32;
const PREVIEWED = 3;

const dialog = byId("upload");
const form = dialog.querySelector("form");
const fields = form.elements;
const options = form.querySelector("details");
let reading; // a promise of what the server makes of the chosen file

byId("add-detector").addEventListener("click", () => {
  // What was typed outlasts a slip of the Escape key.
  describeId();
  dialog.showModal();
});
form.querySelector(".cancel").addEventListener("click", finish);
fields.detector.addEventListener("input", describeId);
for (const field of [fields.file, fields.format, fields.charset]) field.addEventListener("change", read);

onSubmit(form, async () => {
  const id = fields.detector.value.trim();
  const fromFile = (await reading)?.forget_set ?? { names: [] };
  const typed = fields.names.value.split("\n").map((name) => name.trim()).filter(Boolean);
  if (!reading && !typed.length) throw new Error("Give a name, a file of examples, or both.");
  const body = {
    ...fromFile,
    names: [...new Set([...fromFile.names, ...typed])],
    mode: fields.mode.value,
    ...(fields.budget.value && { topic_budget: fields.budget.valueAsNumber }),
    ...(fields.nameOnly.checked && { descriptions: false }),
    ...(fields.common.checked && { confirm_common_names: true }),
  };
  try {
    await admin("PUT", `detectors/${segment(id)}`, body);
  } catch (error) {
    options.open ||= ["names", "topic_budget"].includes(error.field);
    throw error;
  }
  finish();
  announce("Accepted ", theirs(id), ". Its fit goes on in the server.");
  statePoll.now();
});

function finish() {
  form.reset();
  options.open = false;
  read();
  dialog.close();
}

function describeId() {
  const taken = state.detectors?.detectors.find(({ id }) => id === fields.detector.value.trim());
  byId("id-hint").className = taken ? "warning" : "hint";
  show(
    byId("id-hint"),
    taken
      ? `This replaces the forget set now under that id, which has ${count(taken.examples, "example")} and is in ${taken.mode} mode.`
      : "Your own label for it, which is kept out of logs and metrics.",
  );
}

async function read() {
  const [file] = fields.file.files;
  const problem = form.querySelector("[role=alert]");
  const own = (reading = file && send(file));
  show(problem);
  show(byId("preview"), file && small("Reading…"));
  if (!file) return;
  const [{ value: upload, reason: error }] = await Promise.allSettled([own]);
  if (own !== reading) return; // another file was chosen meanwhile
  show(byId("preview"), upload && preview(upload));
  show(problem, error?.message);
  if (upload?.forget_set.mode === "shadow") fields.mode.value = "shadow";
  options.open ||= /format|encoding/.test(error?.message);
}

async function send(file) {
  const format = fields.format.value || file.name.match(/\.([a-z]{1,16})$/i)?.[1];
  if (!format) throw new Error("The file's name has no suffix. Choose its format under More options.");
  if (file.size > MOST_MEBIBYTES * 2 ** 20) throw new Error(`The file is larger than ${MOST_MEBIBYTES} MiB.`);
  const query = new URLSearchParams({ format, encoding: fields.charset.value.trim() || "utf-8" });
  return admin("POST", `forget-sets/read?${query}`, file);
}

function preview({ forget_set: { names, forget, retain }, notes }) {
  const first = forget.slice(0, PREVIEWED).map((example) =>
    element("li", {}, theirs(clipped(example.prompt ?? example, 120)), example.response ? small(theirs(clipped(example.response, 120))) : null),
  );
  return [
    element("b", {}, `Read ${count(forget.length, "example")} to refuse, ${number(retain.length)} to keep answering, and ${count(names.length, "name")}.`),
    names.length > 0 && small(theirs(clipped(names.join("; "), 300))),
    element("ol", {}, first),
    notes.map((note) => element("p", { class: "warning" }, note)),
  ];
}
