// What covers a subject right now, and what does not. The server chooses the words.

import { admin } from "../shared/api.js";
import { refresh } from "../shared/data.js";
import { badge, Button, Card, Fold } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { dueBadge, stateBadge } from "../shared/states.js";
import { Table } from "../shared/table.js";
import { count, percent } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

const LEVELS = { full: ["blue", "Covered"], partial: ["amber", "Partly"], none: ["red", "Not covered"] };
const SERIOUS = ["exposed", "fit_failed"];
const SAID_BELOW = ["overdue", "due_soon", "erasure_failed", "erasure_waiting"]; // by the due date's line, or under Erasure

const COVERAGE = [
  { heading: "Way of asking", cell: ({ way }) => way },
  { heading: "Now", cell: ({ level }) => badge(...LEVELS[level]) },
  { heading: "Why", cell: ({ detail }) => detail },
];
const MEASUREMENTS = [
  { heading: "Measure", cell: ([measure]) => measure },
  { heading: "Result", kind: "number", cell: ([, result]) => result },
];

export function Protection({ subject, detector }) {
  const { summary, due, progress } = subject;
  const reasons = subject.reasons.filter(({ concern, text }) => !SAID_BELOW.includes(concern) && !summary.includes(text));
  return html`
    <${Card} title="Protection" actions=${detector?.status === "failed" && canOperate() && retry(subject)}>
      <p>${stateBadge(subject)} ${summary}</p>
      ${reasons.map(reason)}
      ${due && html`<p>${dueBadge(due)} To be ${due.goal} by ${due.date}.</p>`}
      ${progress && fitting(progress, detector)}
      ${detector && html`
        <${Table} label="What the gate stops" columns=${COVERAGE} rows=${detector.coverage} />
        <p class="hint">An exempt key passes every block, and blocked is not erased.</p>
      `}
      ${detector?.quality && html`
        <${Fold} summary="Measurements"><${Table} label="Measurements" columns=${MEASUREMENTS} rows=${measurements(detector.quality)} /><//>
      `}
    <//>
  `;
}

const reason = ({ concern, text, details }) => html`
  <div class=${SERIOUS.includes(concern) ? "problem" : "warning"}>
    <p>${text}</p>
    ${details.length > 0 && html`<ul>${details.map((detail) => html`<li><p>${detail}</p></li>`)}</ul>`}
  </div>
`;

function fitting({ stage, fraction }, detector) {
  const waits = detector?.active_version != null && " Changes to its examples and reports take effect when this ends.";
  return html`<p class="notice"><progress value=${fraction} aria-label="Progress of the fit" /> Fitting: ${stage}.${waits}</p>`;
}

function retry({ key }) {
  const send = () => admin("POST", `detectors/${key}/refit`).finally(refresh);
  return html`<${Button} onClick=${send}>Try the fit again<//>`;
}

// Whole numbers, as in the warnings.
const recall = (share) => (share == null ? "not measured" : `${Math.round(100 * share)}%`);

const measurements = (quality) => [
  [`Recall of the fit alone, on ${count(quality.held_out_examples, "held-out example")}`, recall(quality.recall)],
  ...Object.entries(quality.hard_recalls ?? {}).map(([hard, share]) => [`Recall on ${hard}`, recall(share)]),
  [`False refusals among ${count(quality.background_requests, "harmless request")}`, percent(quality.false_refusal_rate)],
];
