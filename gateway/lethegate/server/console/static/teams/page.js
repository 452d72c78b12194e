// Each team's own choice of what to do about a mention in context.

import { admin, segment } from "../shared/api.js";
import { Loaded, useData } from "../shared/data.js";
import { ask } from "../shared/dialog.js";
import { Field, Select } from "../shared/form.js";
import { Button, Card, Page, theirs } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { PagedTable } from "../shared/table.js";
import { number } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

export const MENTIONS = { refuse: "Refuse the request", remove: "Remove the sentence and answer" };
const SERVER_DEFAULT = "As the server is set";

const COLUMNS = [
  { heading: "Team", cell: ({ name }) => html`<b>${theirs(name)}</b>` },
  { heading: "Own subjects", cell: ({ detectors }) => number(detectors) },
  { heading: "A mention in context", cell: ({ context_mentions }) => MENTIONS[context_mentions] ?? SERVER_DEFAULT },
  { heading: "Actions", kind: "buttons", cell: (team) => canOperate() && html`<${Button} of=${team.name} onClick=${() => edit(team)}>Change<//>` },
];

export const TeamsPage = () => html`
  <${Page}
    title="Teams" hint="A caller's team comes from their key. Choose a subject's teams on that subject's page."
    actions=${canOperate() && html`<${Button} onClick=${() => edit()}>Set a team's choice<//>`}
  >
    <${Card}>
      <${Loaded} from=${useData("teams")}>
        ${({ teams }) => html`
          <${PagedTable} label="Teams" columns=${COLUMNS} rows=${teams} keyOf=${({ name }) => name} empty="One policy holds for every team." />
        `}
      <//>
    <//>
  <//>
`;

function edit(known) {
  ask({
    title: known ? ["Choice of ", theirs(known.name)] : "Set a team's choice",
    text: "Context is a system prompt, a tool's result or retrieved text. A subject's own choice comes first.",
    fields: html`
      ${!known && html`<${Field} label="Team" name="team" required />`}
      <${Select} label="A mention in context" name="mentions" options=${known ? { "": SERVER_DEFAULT, ...MENTIONS } : MENTIONS} initial=${known?.context_mentions} />
    `,
    verb: "Save",
    async run({ team, mentions }) {
      const name = known?.name ?? team.value.trim();
      if (mentions.value) await admin("PUT", `teams/${segment(name)}`, { context_mentions: mentions.value });
      else await admin("DELETE", `teams/${segment(name)}`);
      return ["Saved the choice of ", theirs(name), "."];
    },
  });
}
