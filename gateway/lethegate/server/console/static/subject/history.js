// What has been done about a subject, in the words of its evidence.

import { Loaded, useData } from "../shared/data.js";
import { badge, Card, theirs } from "../shared/parts.js";
import { PagedTable } from "../shared/table.js";
import { moment } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

const COLUMNS = [
  { heading: "What", cell: ({ text, failed }) => [failed && [badge("red", "Failed"), " "], text] },
  { heading: "When", cell: ({ at }) => moment(at) },
  { heading: "Who", cell: ({ actor }) => theirs(actor) },
];

export function History({ subjectKey }) {
  const timeline = useData(`subjects/${subjectKey}/timeline`);
  return html`
    <${Card} title="History" hint="The newest first.">
      <${Loaded} from=${timeline}>
        ${({ entries }) => html`<${PagedTable} label="History" size=${10} columns=${COLUMNS} rows=${entries.toReversed()} keyOf=${({ number }) => number} />`}
      <//>
    <//>
  `;
}
