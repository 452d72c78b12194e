// One audit's page. The stored report has only the subject's key, so the name comes from the case.

import { save } from "../shared/api.js";
import { Loaded, useData, useRefreshOnChange } from "../shared/data.js";
import { badge, Button, Card, code, Page, theirs } from "../shared/parts.js";
import { pageLink, subjectLink } from "../shared/routes.js";
import { titleOf } from "../shared/states.js";
import { moment } from "../shared/wording.js";
import { html, useLayoutEffect, useRef, useState } from "../vendor/preact.js";

export const auditLink = (key, sha256) => pageLink(`audits/${key}-${sha256}`);

// A pass is only good news while the subject is erased by it.
export const verdictBadge = ({ passed, vouches }) => (passed ? badge(vouches ? "teal" : "grey", "Passed") : badge("red", "Failed"));

export function examined({ passed, checkpoint, served, vouches }) {
  if (vouches) return "The served model. The erasure rests on this audit.";
  if (served) return passed ? "The served model. No erasure rests on this audit." : "The served model.";
  return checkpoint ? ["Checkpoint ", code(checkpoint), ", which is not served."] : "An edit that was discarded, or is not stored.";
}

export const Findings = ({ audit: { findings, notes } }) => html`
  <ul class="findings" aria-label="Findings">
    ${findings.map(({ passed, text }) => html`<li>${verdictBadge({ passed })}<span>${text}</span></li>`)}
  </ul>
  ${notes.map((note) => html`<p class="hint">${note}</p>`)}
`;

export function AuditPage({ part = "" }) {
  const [key, sha256] = part.split("-");
  const { data: subject } = useData(`subjects/${key}`);
  const report = useData(`subjects/${key}/audits/${sha256}`, { seconds: 60 });
  useRefreshOnChange(JSON.stringify(subject?.standing));
  const name = theirs(subject ? titleOf(subject) : key);
  return html`
    <${Page} title=${["Audit of ", name]} hint=${html`<a href=${subjectLink(key)}>Back to the subject</a>`}>
      <${Loaded} from=${report}>
        ${(audit) => html`
          <${Card} title="Result" hint=${moment(audit.created)}>
            <p>${verdictBadge(audit)} ${examined(audit)}</p>
            ${audit.caution && html`<p class="warning">${audit.caution}</p>`}
            ${subject && html`<p class="notice">The subject now: ${subject.summary}</p>`}
            ${audit.page === null && html`<${Findings} audit=${audit} /><p class="hint">The server was not sent this audit's full report.</p>`}
            <p class="hint">The evidence knows this subject by the key ${code(key)}, and this audit by the hash ${code(sha256)}.</p>
          <//>
          ${audit.page !== null && html`
            <${Card} title="Report" actions=${downloads(key, audit)}><${ReportFrame} page=${audit.page} /><//>
          `}
        `}
      <//>
    <//>
  `;
}

function downloads(key, { sha256, page, audit }) {
  const saving = (text, ending) => () => save(new Blob([text], { type: "application/octet-stream" }), `audit-${key}-${sha256.slice(0, 8)}.${ending}`);
  return html`
    <${Button} onClick=${saving(page, "html")}>Download the report<//>
    <${Button} onClick=${saving(audit, "json")}>Download its figures<//>
  `;
}

// A worker wrote this markup. The frame's sandbox and its page's own policy each keep it from running or loading anything.
function ReportFrame({ page }) {
  const [frame, [loads, setLoads], [height, setHeight]] = [useRef(), useState(0), useState(0)];
  useLayoutEffect(() => {
    const root = loads > 0 && frame.current.contentDocument?.documentElement;
    if (!root) return;
    root.innerHTML = page;
    const fitting = new ResizeObserver(() => requestAnimationFrame(() => setHeight(root.offsetHeight)));
    fitting.observe(root);
    return () => fitting.disconnect();
  }, [page, loads]);
  return html`
    <iframe
      ref=${frame} class="report" title="The audit's report" sandbox="allow-same-origin" src="console/erasure/report-frame.html"
      style=${{ height: `${height + 2}px` }} onLoad=${() => setLoads((before) => before + 1)}
    />
  `;
}
