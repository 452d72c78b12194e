// A scored text's verdict in words, with the words that caused it marked.

import { badge, Button } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { linksToSubjects, linkToSubject } from "../shared/subjects.js";
import { number } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

const MOST_NAMED = 10;

// A block may only mask, or apply to some teams, so its reason is its headline.
export function Verdict({ score: { blocked, detectors, gaps }, onReport }) {
  const triggered = detectors.filter((detector) => detector.triggered);
  const ids = new Map(detectors.map(({ key, id }) => [key, id]));
  return html`
    ${!blocked && html`<p>${badge("grey", "Not blocked")} ${detectors.length ? "No subject's block stops this text." : "No subject is registered."}</p>`}
    ${blocked && !triggered.some(({ mode }) => mode === "block") && html`<p>${badge("blue", "Blocked")} This lies right at a subject's threshold.</p>`}
    ${triggered.toSorted((one, other) => one.mode.localeCompare(other.mode)).map(reason)}
    ${!blocked && gaps.map((own) => gap(own, ids))}
    ${triggered.length > 0 && canOperate() && remedy(triggered, onReport)}
  `;
}

const reason = ({ key, id, reason: { text, excerpt } }) => html`
  <div class="stack reason">
    <p><b>${text}</b> Subject: ${linkToSubject(key, id)}</p>
    ${excerpt && html`<blockquote dir="auto">${excerpt.before}<mark>${excerpt.marked}</mark>${excerpt.after}</blockquote>`}
  </div>
`;

function gap({ text, keys }, ids) {
  const links = linksToSubjects(keys.slice(0, MOST_NAMED), ids);
  const rest = keys.length - MOST_NAMED;
  return html`<p class="warning">${text} ${links}${rest > 0 && ` and ${number(rest)} more`}</p>`;
}

function remedy(triggered, onReport) {
  if (triggered.some(({ term_matched }) => term_matched)) {
    return html`<p class="hint">If this means somebody else, open the subject, and use Allow a phrase or Choose the forms.</p>`;
  }
  return html`<div class="actions"><${Button} onClick=${() => onReport(triggered)}>Report a false refusal<//></div>`;
}
