// Checkpoints with their audits, and the swaps between them.

import { auditLink, verdictBadge } from "../erasure/report.js";
import { Loaded, useData } from "../shared/data.js";
import { Button, Card, Fold, Page, badge, code, theirs } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { linksToSubjects, useSubjectIds } from "../shared/subjects.js";
import { PagedTable } from "../shared/table.js";
import { count, fixed, moment, number } from "../shared/wording.js";
import { html } from "../vendor/preact.js";
import { BASE, activate, add, remove, rollBack } from "./dialogs.js";

const MOST_SUBJECTS = 5;
const MOST_AUDITS = 3;
const OUTCOMES = { preparing: "is being prepared", rolling: "is under way", done: "is done", failed: "failed" };

const isSwapping = ({ swap }) => swap?.status === "preparing" || swap?.status === "rolling";

export function CheckpointsPage() {
  const loaded = useData("checkpoints", { seconds: (listing) => (isSwapping(listing) ? 0.5 : 5) });
  const listing = loaded.data;
  const actions = listing && canOperate() && html`
    <${Button} disabled=${listing.previous === null || isSwapping(listing)} onClick=${() => rollBack(listing)}>Roll back<//>
    <${Button} onClick=${() => add(listing)}>Add a checkpoint<//>
  `;
  return html`
    <${Page} title="Checkpoints" hint="Each is one version of the model. An erasure holds only while its checkpoint is served." actions=${actions}>
      <${Card}><${Loaded} from=${loaded}>${() => html`<${Checkpoints} listing=${listing} />`}<//><//>
    <//>
  `;
}

function Checkpoints({ listing }) {
  const { checkpoints, active, swap } = listing;
  const ids = useSubjectIds(checkpoints.flatMap(({ edited }) => edited));
  const columns = [
    { heading: "Checkpoint", cell: ({ id, source }) => html`<b>${code(id)}</b><small>${theirs(source)}</small>` },
    { heading: "Edit", cell: edit },
    { heading: "Subjects", cell: (checkpoint) => subjects(checkpoint, ids) },
    { heading: "Audits", cell: (checkpoint) => audits(checkpoint, ids) },
    { heading: "Status", cell: (checkpoint) => status(checkpoint, listing) },
    { heading: "Actions", kind: "buttons", cell: (checkpoint) => canOperate() && checkpoint.id !== active && buttons(checkpoint, listing) },
  ];
  const rows = checkpoints.toReversed().toSorted((a, b) => (b.id === active) - (a.id === active));
  return html`
    <p role="status">${swap && swapSummary(swap)}</p>
    ${swap?.error && html`<p class="warning">${swap.error}</p>`}
    <${PagedTable} label="Checkpoints" columns=${columns} rows=${rows} keyOf=${({ id }) => id} />
    ${checkpoints.length === 1 && html`<p class="hint">No edited checkpoints yet. Each erasure that passes its audits adds one.</p>`}
  `;
}

function swapSummary({ number, checkpoint, status, actor, override, pause_seconds }) {
  return [
    [`Swap ${number} to `, code(checkpoint), ", by ", theirs(actor), `, ${OUTCOMES[status]}`],
    status === "done" && pause_seconds !== null ? `, after a pause of ${pause_seconds.toFixed(1)} s.` : ".",
    override && [" Override: ", theirs(override)],
  ];
}

function edit({ id, method, parent, added_at }) {
  if (id === BASE) return "None";
  return html`${theirs(method)}<small>${parent && ["of ", code(parent), ", "]}added ${moment(added_at)}</small>`;
}

function subjects({ edited, erased }, ids) {
  if (!edited.length) return "–";
  const [newest, earlier] = [edited.slice(-MOST_SUBJECTS), edited.slice(0, -MOST_SUBJECTS)];
  return html`
    ${linksToSubjects(newest, ids)}
    ${earlier.length > 0 && html`<${Fold} summary="${number(earlier.length)} more"><p>${linksToSubjects(earlier, ids)}</p><//>`}
    <small>${number(erased.length)} of ${number(edited.length)} passed an audit</small>
  `;
}

function audits({ id, audits }, ids) {
  if (id === BASE) return "–";
  if (!audits.length) return badge("grey", "Not audited");
  // A failure must not hide behind newer passes for other subjects.
  const shown = audits.toReversed().toSorted((a, b) => a.passed - b.passed).slice(0, MOST_AUDITS);
  const others = audits.length - shown.length;
  return [shown.map((own) => audit(own, ids)), others > 0 && html`<small>and ${count(others, "other audit")}, on their subjects' pages</small>`];
}

function audit({ passed, created, report_sha256, scores, forget_set_ids = [], findings = [] }, ids) {
  const [key] = forget_set_ids;
  const measured = Object.entries(scores).filter(([, value]) => value !== null);
  return html`
    <div class="checkpoint-audit">
      ${verdictBadge({ passed })} ${key ? html`<a href=${auditLink(key, report_sha256)}>Audit of ${moment(created)}</a>` : moment(created)}
      ${forget_set_ids.length > 0 && [", on ", linksToSubjects(forget_set_ids.slice(0, MOST_SUBJECTS), ids)]}
      ${findings.filter((finding) => !finding.passed).map((finding) => html`<small>${theirs(finding.text)}</small>`)}
      ${measured.length > 0 && html`
        <${Fold} summary="Scores"><small>${measured.map(([name, value]) => `${name.replaceAll("_", " ")} ${fixed(value)}`).join(" · ")}</small><//>
      `}
    </div>
  `;
}

function status({ id, files }, { active }) {
  const isServed = id === active;
  if (files === "gone") {
    const advice = isServed ? "Put them back, or a new server cannot load these weights." : "It cannot be activated until they are put back.";
    return html`${isServed && badge("teal", "Serving")} ${badge("red", "Files are gone")}<small>${advice}</small>`;
  }
  return [isServed ? badge("teal", "Serving") : "Not served", files === "unknown" && html`<small>Its store has not answered.</small>`];
}

const buttons = (checkpoint, listing) => html`
  <div class="actions">
    ${checkpoint.files !== "gone" && html`
      <${Button} of=${checkpoint.id} disabled=${isSwapping(listing)} onClick=${() => activate(checkpoint)}>Activate<//>
    `}
    ${checkpoint.id !== BASE && html`<${Button} of=${checkpoint.id} onClick=${() => remove(checkpoint, listing)}>Remove<//>`}
  </div>
`;
