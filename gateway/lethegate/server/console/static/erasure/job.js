// A subject's erasure: starting it, following it, and cancelling it. Only Protection says whether the subject is erased now.

import { admin } from "../shared/api.js";
import { Loaded, useData, useRefreshOnChange } from "../shared/data.js";
import { ask } from "../shared/dialog.js";
import { Button, Card, Fold, theirs } from "../shared/parts.js";
import { canOperate, canRead } from "../shared/session.js";
import { titleOf } from "../shared/states.js";
import { count, moment, percent } from "../shared/wording.js";
import { html } from "../vendor/preact.js";
import { auditLink } from "./report.js";
import { review } from "./review.js";
import { approveSwap } from "./swap.js";

const STEPS = {
  "Ask the model": ["queued_for_discovery", "discovering"],
  Review: ["awaiting_review"],
  "Edit and audit": ["queued_for_edit", "editing"],
  Approve: ["awaiting_approval"],
  Swap: ["swapping"],
};
const NEEDS_A_WORKER = [...STEPS["Ask the model"], ...STEPS["Edit and audit"]];
const ENDINGS = { failed: "problem", cancelled: "notice", nothing_to_erase: "notice", done: "hint" };

const isOpen = (job) => job !== undefined && !job.ended_at;
const pollSeconds = ({ jobs: [job] }) => (job?.progress || job?.status === "swapping" ? 1 : isOpen(job) ? 2 : 10);

export function ErasurePanel({ subject }) {
  const listing = useData(`subjects/${subject.key}/erasures`, { seconds: pollSeconds });
  const [job, ...earlier] = listing.data?.jobs ?? [];
  // The standing, the examples and the audits all follow a job's steps.
  useRefreshOnChange(listing.data && `${job?.number} ${job?.status} ${job?.attempts.length}`);
  const actions = listing.data && (isOpen(job) ? jobActions(subject, job) : startButton(subject, listing.data.workers));
  return html`
    <${Card} title="Erasure" hint="It edits the subject out of the model's weights, and audits the result." actions=${actions}>
      <${Loaded} from=${listing}>
        ${({ workers }) => html`
          ${job && (isOpen(job) ? html`<${OpenJob} job=${job} />` : html`<${EndedJob} job=${job} />`)}
          ${!workers.length && (isOpen(job) ? NEEDS_A_WORKER.includes(job.status) : isErasable(subject) && !subject.standing.erased) && html`<${NoWorker} />`}
          ${earlier.length > 0 && html`<${Fold} summary=${count(earlier.length, "earlier erasure")}>${earlier.map((one) => html`<${EndedJob} key=${one.number} job=${one} />`)}<//>`}
        `}
      <//>
    <//>
  `;
}

const NoWorker = () => html`<p class="warning">No worker is running, so no erasure can go on. Ask whoever runs the server to start one.</p>`;

function OpenJob({ job }) {
  const step = ([name, statuses]) => html`<li aria-current=${statuses.includes(job.status) ? "step" : undefined}>${name}</li>`;
  return html`
    <ol class="steps" aria-label="Steps of the erasure">${Object.entries(STEPS).map(step)}</ol>
    <p aria-live="polite"><b>${job.summary}</b></p>
    ${job.progress && !job.stalled && html`
      <p class="erasure-progress"><progress aria-label="Progress" value=${job.progress.fraction} /> ${percent(Math.round(100 * job.progress.fraction) / 100)}</p>
    `}
    ${job.reason && canRead() && html`<p class="warning">${job.reason}</p>`}
    <p class="hint">
      Started by ${theirs(job.requested_by)}, ${moment(job.requested_at)}.
      ${job.batch.length > 0 && ` The same edit is for ${count(job.batch.length, "other subject")}.`}
    </p>
    <${Attempts} job=${job} />
  `;
}

const EndedJob = ({ job }) => html`
  <p class=${ENDINGS[job.status]}>${moment(job.ended_at)}: ${job.summary} ${canRead() && job.reason}</p>
  <${Attempts} job=${job} />
`;

function Attempts({ job }) {
  const attempt = ({ number, reasons: [cause, ...findings], report_sha256 }) => html`
    <div key=${number} class="stack attempt">
      <h3>Attempt ${number} was discarded</h3>
      ${cause && html`<p>${cause}</p>`}
      ${findings.length > 0 && html`<ul>${findings.map((finding) => html`<li>${finding}</li>`)}</ul>`}
      ${report_sha256 && html`<a href=${auditLink(job.key, report_sha256)}>Open the audit of attempt ${number}</a>`}
    </div>
  `;
  const summary = `Why ${count(job.attempts.length, "attempt")} failed`;
  return job.attempts.length > 0 && html`<${Fold} summary=${summary} open=${job.status === "failed" || undefined}>${job.attempts.map(attempt)}<//>`;
}

const isErasable = ({ id, purged }) => id !== null && !purged;

function startButton(subject, workers) {
  if (!canOperate() || !isErasable(subject)) return null;
  const { erased } = subject.standing;
  return html`<${Button} kind=${erased ? undefined : "primary"} onClick=${() => start(subject, workers)}>${erased ? "Erase again" : "Erase"}<//>`;
}

function jobActions(subject, job) {
  const button = (text, act, kind) => html`<${Button} key=${text} kind=${kind} onClick=${() => act(subject, job)}>${text}<//>`;
  return [
    job.status === "awaiting_review" && canRead() && button("Review what the model knows", review, "primary"),
    job.status === "awaiting_approval" && canOperate() && button("Approve the swap", approveSwap, "primary"),
    job.status !== "swapping" && canOperate() && button("Cancel the erasure", cancel),
  ];
}

function start(subject, workers) {
  ask({
    title: ["Erase ", theirs(titleOf(subject))],
    text: "A worker first asks the model what it knows, and you review that before anything is edited. The served model changes only when you approve the swap.",
    fields: html`
      ${subject.mode === "shadow" && html`<p class="notice">This subject is in shadow, and will be blocked now.</p>`}
      ${!workers.length && html`<${NoWorker} />`}
    `,
    verb: "Ask the model",
    async run() {
      await admin("POST", `subjects/${subject.key}/erasures`);
      return "The erasure is queued.";
    },
  });
}

function cancel(subject, job) {
  const others = job.batch.length ? ` The edit for ${count(job.batch.length, "other subject")} starts again.` : "";
  ask({
    title: ["Cancel the erasure of ", theirs(titleOf(subject))],
    text: `The served model stays as it is, and so do the subject's block and examples.${others}`,
    verb: "Stop the erasure",
    dangerous: true,
    async run() {
      await admin("POST", `erasures/${job.number}/cancel`);
      return "The erasure is cancelled.";
    },
  });
}
