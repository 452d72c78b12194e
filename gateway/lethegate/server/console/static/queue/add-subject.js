// The dialog that opens one case. The server reads its file of examples, as it does for the commands.

import { admin } from "../shared/api.js";
import { useData } from "../shared/data.js";
import { Dialog } from "../shared/dialog.js";
import { Check, Field, lines, Select, TextArea } from "../shared/form.js";
import { Fold, Problem, theirs } from "../shared/parts.js";
import { GOALS, titleOf } from "../shared/states.js";
import { useSettled } from "../shared/typing.js";
import { useReading, useUpload } from "../shared/upload.js";
import { clipped, count, number } from "../shared/wording.js";
import { html, useLayoutEffect, useState } from "../vendor/preact.js";
import { ModeChoice } from "./mode-choice.js";
import { findCases } from "./view.js";

const PREVIEWED = 3;

export function AddSubject() {
  const [id, setId] = useState("");
  const [column, setColumns] = useState([]);
  const [showsOptions, setShowsOptions] = useState(false);
  const upload = useUpload("File of examples", "Optional: facts or questions about the subject.");
  const { data: read, error } = useReading("forget-sets/read", upload, { column });
  useLayoutEffect(() => setShowsOptions((shows) => shows || Boolean(error)), [error]);

  async function run(fields) {
    const fromFile = read?.forget_set ?? { names: [] };
    const names = [...new Set([...lines(fields.names), ...fromFile.names])];
    if (!read && !names.length) throw new Error("Give a name, a file of examples, or both.");
    const forget_set = {
      ...fromFile,
      names,
      mode: fields.mode.value,
      ...(fields.topic_budget.value && { topic_budget: fields.topic_budget.valueAsNumber / 100 }),
      ...(fields.nameOnly.checked && { descriptions: false }),
      ...(fields.common.checked && { confirm_common_names: true }),
    };
    const due = fields.due.value ? { date: fields.due.value, goal: fields.goal.value } : null;
    const { created } = await admin("POST", "cases", { cases: { [id]: { forget_set, due } } }).catch((refusal) => {
      if (/(^|\.)(names|topic_budget)$/.test(refusal.field)) setShowsOptions(true);
      throw refusal;
    });
    return [created ? "Added " : "Added to the case ", theirs(id), "."];
  }

  return html`
    <${Dialog} title="Add a subject" verb="Add" run=${run} ready=${!upload.file || Boolean(read)}>
      <${Field}
        label="Case id" hint="Such as the ticket's number. It is kept out of logs and metrics." required maxlength="200" pattern=".*\\S.*"
        onInput=${({ target }) => setId(target.value.trim())}
      />
      <${TakenId} id=${useSettled(id)} />
      <${TextArea} label="Names, one on each line" name="names" rows="2" />
      <div class="pair">
        <${Field} label="Due date" name="due" type="date" max="9999-12-31" />
        <${Select} label="By then the subject must be" name="goal" options=${GOALS} />
      </div>
      ${upload.fileField}
      <div class="stack" role="status">${upload.file && !error && (read ? preview(read) : html`<p class="hint">Reading…</p>`)}</div>
      <${Problem}>${error && [theirs(upload.file.name), ": ", error.message]}<//>
      <${ModeChoice} />
      <${Fold} summary="More options" open=${showsOptions} onToggle=${({ target }) => setShowsOptions(target.open)}>
        ${upload.formatFields}
        <${TextArea} label="Columns, one on each line" hint="Such as Requester=name." rows="2" onChange=${({ target }) => setColumns(mappings(target))} />
        <${Field} label="A topic's own share of false refusals, in percent" name="topic_budget" type="number" min="0.001" max="50" step="any" />
        <${Check} label="Refuse a person's name only, not descriptions" name="nameOnly" />
        <${Check} label="Confirm common names, such as “May”" name="common" />
      <//>
    <//>
  `;
}

// A message quotes a mapping as a shell needs it, and it may be pasted so.
const mappings = (field) => lines(field).map((line) => line.replace(/^'(.*)'$/, "$1").replaceAll(`'"'"'`, "'"));

function TakenId({ id }) {
  const { data } = useData(id || null, { load: () => findCases({ group: "all", search: id, order: "id", offset: 0 }), seconds: null });
  const taken = data?.cases.find((one) => one.id === id);
  const warning = taken && html`This id is the case of ${theirs(titleOf(taken))}. That case keeps all that it has, and this is added to it.`;
  return html`<p class="warning" role="status">${warning}</p>`;
}

function preview({ forget_set: { names, forget, retain, mode }, subjects, notes }) {
  const example = (one) => html`<li>${theirs(clipped(one.prompt ?? one, 120))}</li>`;
  const warnings = [
    ...notes,
    subjects > 1 && `Its ${number(subjects)} subjects would share one case. For a case each, use Import tickets.`,
    mode === "shadow" && "The file asks for shadow mode, but your choice under Mode decides.",
  ];
  return html`
    <div class="notice">
      <b>Read ${count(forget.length, "example")} to refuse, ${number(retain.length)} to keep answering, and ${count(names.length, "name")}.</b>
      ${names.length > 0 && html`<p>${theirs(clipped(names.join("; "), 300))}</p>`}
      ${forget.length > 0 && html`<ol>${forget.slice(0, PREVIEWED).map(example)}</ol>`}
    </div>
    ${warnings.filter(Boolean).map((warning) => html`<p class="warning">${warning}</p>`)}
  `;
}
