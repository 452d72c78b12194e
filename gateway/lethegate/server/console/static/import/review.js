// The cases that an import would save, with their name forms and every warning.

import { ModeChoice } from "../queue/mode-choice.js";
import { resetView } from "../queue/view.js";
import { admin } from "../shared/api.js";
import { ask } from "../shared/dialog.js";
import { Select } from "../shared/form.js";
import { chooseForms } from "../shared/name-forms.js";
import { Button, Card, theirs } from "../shared/parts.js";
import { go, pageLink } from "../shared/routes.js";
import { GOALS } from "../shared/states.js";
import { PagedTable } from "../shared/table.js";
import { count, number } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

const SHOWN_FORMS = 6;

// A choice is about a person, so it does not pass to whoever has that id under another mapping.
const identity = ({ id, forget_set: { names } }) => JSON.stringify([id, names[0]]);

// A common name would refuse harmless requests, so its row waits for a tick.
function asChosen(row, { isWanted = !row.has_common_name, struck } = {}) {
  const chosen = (form) => {
    const fixed = row.exists && form.struck; // an import only ever adds to a case
    return { ...form, fixed, struck: fixed || (struck?.get(form.text) ?? form.struck) };
  };
  return { ...row, isWanted, forms: row.forms.map(chosen) };
}

// `choices` maps each row that the user has changed to {isWanted, struck}.
export function Review({ preview, choices, onChange }) {
  const rows = preview.rows.map((row) => asChosen(row, choices.get(identity(row))));
  const change = (row, choice) => onChange((old) => new Map(old).set(identity(row), { ...old.get(identity(row)), ...choice }));
  const wanted = rows.filter(({ isWanted }) => isWanted);
  const warned = rows.filter(({ warnings }) => warnings.length).length;
  const skipped = rows.length - wanted.length + preview.left_out.length;
  const columns = [
    { heading: "Import", head: html`<span class="unseen">Import</span>`, kind: "select", cell: (row) => tick(row, change) },
    { heading: "Case", cell: subject },
    { heading: "Also matched", cell: (row) => nameForms(row, change) },
    { heading: "Warnings", cell: warnings },
  ];
  const hint = `${count(rows.length, "case")}, ${warned ? `${number(warned)} with warnings, which come first` : "with no warnings"}.`;
  return html`
    <${Card} title="3. Review the cases" hint=${hint} id="review">
      ${preview.notes.map((note) => html`<p class="notice">${note}</p>`)}
      ${preview.left_out.length > 0 && html`<${LeftOut} causes=${preview.left_out} />`}
      <${PagedTable} label="Cases to import" columns=${columns} rows=${rows} keyOf=${({ id }) => id} empty="The file holds no case." />
      <div class="actions">
        <${Button} kind="primary" disabled=${!wanted.length} onClick=${() => confirmImport(wanted, skipped)}>Import ${count(wanted.length, "case")}<//>
        ${skipped > 0 && html`<span class="hint">${number(skipped)} left out</span>`}
      </div>
    <//>
  `;
}

const LeftOut = ({ causes }) => html`
  <div class="problem">
    <b>${count(causes.length, "row")} cannot be imported, so nobody is blocked by ${causes.length === 1 ? "it" : "them"}.</b>
    <${PagedTable} label="Rows left out" size=${10} rows=${causes} columns=${[{ heading: "Cause", cell: theirs }]} />
  </div>
`;

const tick = (row, change) =>
  html`<input type="checkbox" aria-label="Import ${row.id}" checked=${row.isWanted} onChange=${({ target }) => change(row, { isWanted: target.checked })} />`;

const subject = ({ id, where, due, forget_set: { names, forget } }) => html`
  <b>${theirs(names.join("; ") || id)}</b>
  <small>${theirs(id)} · ${where}</small>
  ${forget.length > 0 && html`<small>${count(forget.length, "example")}</small>`}
  <small>${due ? `due ${due}` : "no due date"}</small>
`;

function nameForms(row, change) {
  if (!row.forms.length) return null;
  const [matched, struck] = [false, true].map((state) => row.forms.filter((form) => form.struck === state));
  // Titles are the same for everybody, so the other forms are shown first.
  const first = matched.toSorted((a, b) => (a.kind === "title") - (b.kind === "title")).slice(0, SHOWN_FORMS);
  return html`
    <p>${theirs(first.map(({ text }) => text).join("; "))}${matched.length > first.length && "; …"}</p>
    ${struck.length > 0 && html`<small>Struck: ${theirs(struck.map(({ text }) => text).join("; "))}</small>`}
    <${Button} kind="link" of=${row.id} onClick=${() => editForms(row, change)}>Review ${count(row.forms.length, "form")}<//>
  `;
}

function editForms(row, change) {
  const run = (forms) => change(row, { struck: new Map(forms.map(({ text, struck }) => [text, struck])) });
  chooseForms({ name: row.forget_set.names[0], forms: row.forms, verb: "Keep these", run });
}

const warnings = (row) => [
  row.warnings.map((warning) => html`<p class="warning">${warning}</p>`),
  row.has_common_name && !row.isWanted && html`<p class="hint">It is left out unless you tick it.</p>`,
];

function confirmImport(rows, skipped) {
  ask({
    title: `Import ${count(rows.length, "case")}?`,
    text: "A new case is covered by name only until its fit ends.",
    fields: html`
      ${skipped > 0 && html`<p class="warning">This leaves out ${number(skipped)} more, for whom nothing changes.</p>`}
      <${ModeChoice} />
      ${rows.some(({ due }) => due) && html`<${Select} label="By the due date, each subject must be" name="goal" options=${GOALS} />`}
    `,
    verb: "Import",
    onDone: showQueue,
    async run({ mode, goal }) {
      const cases = Object.fromEntries(rows.map((row) => [row.id, newCase(row, mode.value, goal?.value)]));
      const { created, added_to } = await admin("POST", "cases", { cases });
      return `Opened ${count(created, "case")}${added_to ? `, and added to ${number(added_to)}` : ""}.`;
    },
  });
}

function showQueue() {
  resetView();
  go(pageLink("queue"));
}

function newCase({ forget_set, forms, due, has_common_name }, mode, goal) {
  const struck_forms = forms.filter(({ struck }) => struck).map(({ text }) => text);
  return {
    forget_set: { ...forget_set, mode, ...(struck_forms.length > 0 && { struck_forms }), confirm_common_names: has_common_name },
    due: due && { date: due, goal },
  };
}
