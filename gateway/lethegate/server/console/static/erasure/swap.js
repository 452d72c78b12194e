// The approval of a swap, beside what the edit's audit found.

import { OverrideField, Undone, useSwapPreview } from "../checkpoints/swap-effects.js";
import { admin } from "../shared/api.js";
import { Loaded, useData } from "../shared/data.js";
import { Dialog, openDialog } from "../shared/dialog.js";
import { theirs } from "../shared/parts.js";
import { titleOf } from "../shared/states.js";
import { linksToSubjects, useSubjectIds } from "../shared/subjects.js";
import { html } from "../vendor/preact.js";
import { auditLink, Findings } from "./report.js";

export const approveSwap = (subject, job) => openDialog(html`<${Approval} subject=${subject} job=${job} />`);

function Approval({ subject, job }) {
  const listing = useData(`subjects/${subject.key}/audits`, { seconds: null });
  const audit = listing.data?.audits.find(({ checkpoint }) => checkpoint === job.checkpoint);
  const preview = useSwapPreview(job.checkpoint);
  const undone = preview.data?.no_longer_erased ?? [];
  const ids = useSubjectIds(job.batch);
  async function run({ override }) {
    await admin("POST", `erasures/${job.number}/swap`, { checkpoint: job.checkpoint, override: override?.value.trim() || null });
    return "The swap has begun.";
  }
  return html`
    <${Dialog}
      title=${["Swap in the model edited for ", theirs(titleOf(subject))]} verb="Swap it in" wide run=${run}
      ready=${Boolean(listing.data && preview.data)} dangerous=${undone.length > 0}
      text="Every caller then gets the edited model, after a short pause. The block stays, and the Checkpoints page can roll the swap back."
    >
      ${job.batch.length > 0 && html`
        <p class="notice">This also approves the swap for ${linksToSubjects(job.batch, ids)}.</p>
      `}
      <${Loaded} from=${listing}>
        ${() => audit && html`
          ${audit.caution && html`<p class="warning">${audit.caution}</p>`}
          <${Findings} audit=${audit} />
          <a href=${auditLink(subject.key, audit.sha256)}>Open the audit</a>
        `}
      <//>
      <${Undone} preview=${preview} />
      ${job.swap && html`<p class="warning">${job.reason}</p>`}
      ${(job.swap || undone.some(({ exposed }) => exposed)) && html`<${OverrideField} />`}
    <//>
  `;
}
