// The examples from which a subject is recognised, and the near misses that must be answered.

import { admin, SLOW_SECONDS } from "../shared/api.js";
import { Loaded, useData } from "../shared/data.js";
import { ask, Dialog, openDialog } from "../shared/dialog.js";
import { Check, Field, TextArea } from "../shared/form.js";
import { Button, Card, Empty, theirs } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { PagedTable } from "../shared/table.js";
import { count } from "../shared/wording.js";
import { html, useState } from "../vendor/preact.js";
import { partsOf, quoted, removable, shortened } from "./items.js";

const PAGE = 10;

const add = ({ key }, forget) => admin("POST", `detectors/${key}/examples`, { forget });
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

export function Examples({ subject, forget, retain }) {
  const [wanted, setWanted] = useState("");
  const words = plain(wanted).split(/\s+/);
  const found = (items) => (wanted ? items.filter((item) => words.every((word) => plain(partsOf(item).join(" ")).includes(word))) : items);
  const table = (label, heading, list, items, empty) => html`
    <${PagedTable}
      label=${label} size=${PAGE} rows=${found(items)} empty=${wanted ? `No ${heading.toLowerCase()} has these words.` : empty}
      columns=${removable(heading, shortened, "Remove", (item) => removeExample(subject, heading.toLowerCase(), list, item))}
    />
  `;
  const actions = html`
    <${Button} onClick=${() => addExample(subject)}>Add an example<//>
    ${subject.names.length > 0 && html`<${Button} onClick=${() => openDialog(html`<${Suggestions} subject=${subject} />`)}>Suggest facts<//>`}
  `;
  return html`
    <${Card} title="Examples" hint="Facts and questions, from which the fit learns to recognise the subject." actions=${canOperate() && actions}>
      ${(wanted || forget.length + retain.length > PAGE) && html`
        <${Field} label="Find an example" type="search" onInput=${({ target }) => setWanted(target.value.trim())} />
      `}
      ${table("Examples", "Example", "forget", forget, "There are no examples.")}
      ${retain.length > 0 && table("Near misses", "Near miss", "retain", retain)}
    <//>
  `;
}

const aboutTheErasure = ({ standing }) =>
  standing.erased && html`<p class="warning">The erasure was audited on the present examples. After this change it may no longer count.</p>`;

function addExample(subject) {
  ask({
    title: "Add an example",
    text: "The subject is fitted again with it. Everything else stays.",
    fields: html`
      <${TextArea} label="Fact or question" name="prompt" required />
      <${TextArea} label="Answer, if it is a question" name="response" rows="2" />
      ${aboutTheErasure(subject)}
    `,
    verb: "Add",
    async run({ prompt, response }) {
      if (!prompt.value.trim()) throw new Error("Give a fact or a question.");
      await add(subject, [response.value.trim() ? { prompt: prompt.value, response: response.value } : prompt.value]);
      return "Added the example. It takes effect when the fit ends.";
    },
  });
}

function removeExample(subject, noun, list, item) {
  ask({
    title: `Remove this ${noun}?`,
    text: "The subject is fitted again without it.",
    fields: [quoted(item), list === "forget" && aboutTheErasure(subject)],
    verb: "Remove",
    dangerous: true,
    async run() {
      await admin("POST", `detectors/${subject.key}/examples/remove`, { [list]: [item] });
      return `Removed the ${noun}.`;
    },
  });
}

function Suggestions({ subject }) {
  const path = `detectors/${subject.key}/suggestions`;
  const suggested = useData(path, { load: () => admin("POST", path, undefined, { isRead: true, seconds: SLOW_SECONDS }), seconds: null });
  const [ticked, setTicked] = useState([]);
  const toggle = (fact, { checked }) => setTicked((old) => (checked ? [...old, fact] : old.filter((other) => other !== fact)));
  const box = (fact) => html`<${Check} label=${theirs(fact)} onChange=${({ target }) => toggle(fact, target)} />`;
  async function run() {
    await add(subject, suggested.data.facts.filter((fact) => ticked.includes(fact)));
    return `Added ${count(ticked.length, "fact")}.`;
  }
  return html`
    <${Dialog}
      title="What the model says" verb="Add" ready=${ticked.length > 0} run=${run}
      text="It may be wrong, or mean a namesake. The facts that you tick become examples, from which descriptions are recognised."
    >
      <${Loaded} from=${suggested}>
        ${({ facts }) => facts.length > 0
          ? html`<fieldset class="choices"><legend>Facts to add</legend>${facts.map(box)}</fieldset>`
          : html`<${Empty}>The model seems to know nothing of this subject.<//>`}
      <//>
      ${aboutTheErasure(subject)}
    <//>
  `;
}
