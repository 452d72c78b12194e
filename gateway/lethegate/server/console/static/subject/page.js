// One subject: what protects it, what it holds, and what has been done about it.

import { ErasurePanels } from "../erasure/panels.js";
import { admin } from "../shared/api.js";
import { changeCases } from "../shared/changes.js";
import { Loaded, useData } from "../shared/data.js";
import { Button, code, Page, theirs } from "../shared/parts.js";
import { go, pageLink } from "../shared/routes.js";
import { canOperate, canRead } from "../shared/session.js";
import { titleOf } from "../shared/states.js";
import { clipped } from "../shared/wording.js";
import { html } from "../vendor/preact.js";
import { editDueDate } from "./due-date.js";
import { Examples } from "./examples.js";
import { History } from "./history.js";
import { Names } from "./names.js";
import { Policy } from "./policy.js";
import { Protection } from "./protection.js";
import { Purge } from "./purge.js";
import { Reports } from "./reports.js";
import { Requests } from "./requests.js";

const seconds = ({ subject }) => (subject.status === "fitting" ? 1 : 5);

// Both in one load, so that the page never shows half of a change.
async function load(key) {
  const subject = await admin("GET", `subjects/${key}`);
  return { subject, detector: subject.id === null ? null : await admin("GET", `detectors/${subject.key}`) };
}

export function SubjectPage({ subjectKey }) {
  const loaded = useData(`subjects/${subjectKey}`, { load: () => load(subjectKey), seconds });
  const subject = loaded.data?.subject;
  return html`
    <${Page}
      title=${subject ? theirs(clipped(titleOf(subject), 80)) : "Subject"} hint=${subject && identity(subject)}
      actions=${subject?.id != null && canOperate() && actions(subject)}
    >
      <${Loaded} from=${loaded}>${(data) => html`<${Sections} key=${data.subject.key} ...${data} />`}<//>
    <//>
  `;
}

function identity({ id, key }) {
  if (id === null) return ["This case has been deleted. Its key is ", code(key), "."];
  return [id !== key && ["Id ", theirs(id), " · "], "Key ", code(key)];
}

function actions(subject) {
  const blocks = subject.mode === "block";
  return html`
    <${Button} kind=${blocks ? undefined : "primary"} onClick=${() => changeCases([subject], blocks ? "shadow" : "block")}>
      ${blocks ? "Put in shadow" : "Block"}
    <//>
    <${Button} onClick=${() => editDueDate(subject)}>${subject.due ? "Change the due date" : "Set a due date"}<//>
    <${Button} onClick=${() => changeCases([subject], "delete", () => go(pageLink("queue")))}>Delete<//>
  `;
}

function Sections({ subject, detector }) {
  return html`
    <${Protection} subject=${subject} detector=${detector} />
    <${ErasurePanels} subject=${subject} />
    <${Requests} requests=${subject.requests} />
    ${detector && canRead() && html`<${Contents} subject=${subject} detector=${detector} />`}
    <div class="pair">
      ${detector && html`<${Policy} detector=${detector} />`}
      <${Purge} subject=${subject} />
    </div>
    <${History} subjectKey=${subject.key} />
  `;
}

// A forget set can be megabytes long, so it is loaded once for each version.
function Contents({ subject, detector }) {
  const { key, version, purged } = detector;
  const forgetSet = useData(purged ? null : `${key}/${version}`, {
    load: () => admin("GET", `subjects/${key}/forget-set`),
    seconds: 3600,
    keep: true,
  });
  return html`
    <${Names} detector=${detector} />
    ${!purged && html`
      <${Loaded} from=${forgetSet}>
        ${({ forget, retain, false_refusals = [] }) => html`
          <${Examples} subject=${subject} forget=${forget} retain=${retain} />
          <${Reports} subject=${subject} texts=${false_refusals} />
        `}
      <//>
    `}
  `;
}
