// The review of what the model knows, in which any fact or neighbour can be left out.

import { admin } from "../shared/api.js";
import { Loaded, useData } from "../shared/data.js";
import { Dialog, openDialog } from "../shared/dialog.js";
import { Check } from "../shared/form.js";
import { Button, theirs } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { titleOf } from "../shared/states.js";
import { count } from "../shared/wording.js";
import { html, useState } from "../vendor/preact.js";

export const review = (subject, job) => openDialog(html`<${Review} subject=${subject} job=${job} />`);

function Review({ subject, job }) {
  const path = `erasures/${job.number}/review`;
  const discovery = useData(path, { seconds: null });
  const [facts, setFacts] = useState([]); // this and the next hold the places of those that are left out
  const [neighbours, setNeighbours] = useState([]);
  async function run() {
    await admin("POST", path, { facts_left_out: facts, neighbours_left_out: neighbours });
    return "The edit is queued.";
  }
  const own = subject.examples ? `The edit also covers the answers among the subject's own ${count(subject.examples, "example")}.` : "";
  return html`
    <${Dialog}
      title=${["What the model knows of ", theirs(titleOf(subject))]} verb="Start the edit" wide
      text=${`These are the model's own words, and may be wrong. ${own}`} run=${canOperate() ? run : undefined} ready=${Boolean(discovery.data)}
    >
      ${subject.standing.erased && html`<p class="warning">If you keep a new fact, the subject no longer counts as erased until this erasure ends.</p>`}
      <${Loaded} from=${discovery}>
        ${(found) => html`
          <${Choices}
            legend="Facts to erase" all=${found.facts} leftOut=${facts} onChange=${setFacts}
            hint="Those that you keep join the subject's examples. One that you leave out is not edited out or audited."
            empty=${found.asked ? "The model said nothing that it would not say of a stranger." : "The model was not asked, as no person's name is listed."}
          />
          <${Choices}
            legend="Neighbours to keep" all=${found.neighbours} leftOut=${neighbours} onChange=${setNeighbours}
            hint="The edit must not harm these answers about others. Leave out any that is really about the subject."
            empty="The model named nobody near the subject."
          />
        `}
      <//>
    <//>
  `;
}

function Choices({ legend, hint, empty, all, leftOut, onChange }) {
  const choice = ({ question, answer }, place) => html`
    <${Check}
      key=${place} label=${html`${theirs(answer)} <small>${theirs(question)}</small>`} disabled=${!canOperate()}
      checked=${!leftOut.includes(place)}
      onChange=${({ target }) => onChange(target.checked ? leftOut.filter((other) => other !== place) : [...leftOut, place])}
    />
  `;
  const isWhole = !leftOut.length;
  return html`
    <fieldset class="discovered">
      <legend>${legend}${all.length > 0 && ` (${all.length - leftOut.length} of ${all.length})`}</legend>
      <p class="hint">${all.length ? hint : empty}</p>
      ${all.length > 1 && canOperate() && html`
        <${Button} kind="link" of=${legend} onClick=${() => onChange(isWhole ? [...all.keys()] : [])}>${isWhole ? "Leave out all" : "Keep all"}<//>
      `}
      ${all.map(choice)}
    </fieldset>
  `;
}
