// Why a request was refused: finds decision records, and exports them.

import { download, withQuery } from "../shared/api.js";
import { Loaded, useData } from "../shared/data.js";
import { Field, Form, Select } from "../shared/form.js";
import { Button, Card, code, Page, theirs } from "../shared/parts.js";
import { hasRole } from "../shared/session.js";
import { linkToSubject, useSubjectIds } from "../shared/subjects.js";
import { Pager, Table } from "../shared/table.js";
import { fixed, moment, number } from "../shared/wording.js";
import { html, useState } from "../vendor/preact.js";

const OUTCOMES = { refused: "Refused", masked: "Masked", removed: "Removed", exempt: "Exempt", flagged: "Flagged", shadow: "Shadow" };
const COUNTS_PER_PAGE = 25;

const filters = ({ request, outcome }) => ({ request_id: request.value.trim(), outcome: outcome.value });

export function DecisionsPage() {
  const [search, setSearch] = useState({ wanted: {}, number: 0 });
  const exportAs = (format, name) => (event) => download(withQuery("decisions/export", { ...filters(event.target.form.elements), format }), name);
  const exports = html`
    <${Button} onClick=${exportAs("jsonl", "decisions.jsonl")}>Export as JSON Lines<//>
    <${Button} onClick=${exportAs("otlp", "decision-spans.jsonl")}>Export as spans<//>
  `;
  return html`
    <${Page} title="Decisions" hint="Why was a request refused? Give its id, or none for the newest records. They hold no text.">
      <${Card}>
        <${Form} verb="Look up" actions=${exports} run=${(fields) => setSearch({ wanted: filters(fields), number: search.number + 1 })}>
          <div class="pair">
            <${Field} label="Request id" name="request" />
            <${Select} label="Outcome" name="outcome" options=${{ "": "Any", ...OUTCOMES }} />
          </div>
        <//>
        <${Records} key=${search.number} wanted=${search.wanted} />
      <//>
      <${Card} title="Counts for each subject">
        <${Loaded} from=${useData("decision-counts")}>${({ counts }) => html`<${Counts} counts=${counts} />`}<//>
      <//>
    <//>
  `;
}

function Records({ wanted }) {
  const [starts, setStarts] = useState([]); // where each page after the first begins
  const page = useData(withQuery("decisions", { ...wanted, before: starts.at(-1) }), { seconds: null, keep: true });
  const ids = useSubjectIds(page.data?.decisions.map(({ detector }) => detector) ?? []);
  const { data: stored } = useData(hasRole("admin") ? "keys" : null, { seconds: null });
  const holder = (keyId) => stored?.keys.find(({ id }) => id === keyId)?.name;
  const columns = [
    { heading: "When", cell: ({ at }) => moment(at) },
    { heading: "What happened", cell: ({ reason, request_id, margin }) => html`${reason}<small>${code(request_id)}${margin != null && ` · margin ${fixed(margin)}`}</small>` },
    { heading: "Subject", cell: ({ detector }) => linkToSubject(detector, ids.get(detector)) },
    { heading: "Caller", cell: ({ key, team }) => [holder(key) ? theirs(holder(key)) : code(key), team && html`<small>${theirs(team)}</small>`] },
    { heading: "Under", cell: ({ policy_version, checkpoint }) => html`policy ${policy_version}<small>${code(checkpoint)}</small>` },
  ];
  const nothing = wanted.request_id ? "No record has this request id. The gate did not act on it, or its record has expired." : "No record matches.";
  return html`
    <${Loaded} from=${page}>
      ${({ decisions, next, retention_days }) => html`
        <${Table} label="Decisions" columns=${columns} rows=${decisions} empty="${nothing} Records are kept for ${number(retention_days)} days." />
        <div class="pager">
          ${starts.length > 0 && html`<${Button} onClick=${() => setStarts(starts.slice(0, -1))}>Newer<//>`}
          ${next && html`<${Button} onClick=${() => page.isStale || setStarts([...starts, next])}>Older<//>`}
        </div>
      `}
    <//>
  `;
}

function Counts({ counts }) {
  const [wanted, setOffset] = useState(0);
  const total = (key) => Object.keys(OUTCOMES).reduce((sum, outcome) => sum + counts[key][outcome], 0);
  const keys = Object.keys(counts).sort((a, b) => total(b) - total(a));
  const offset = wanted < keys.length ? wanted : 0;
  const shown = keys.slice(offset, offset + COUNTS_PER_PAGE);
  const ids = useSubjectIds(shown);
  const columns = [
    { heading: "Subject", cell: (key) => linkToSubject(key, ids.get(key)) },
    ...Object.entries(OUTCOMES).map(([outcome, heading]) => ({ heading, kind: "number", cell: (key) => number(counts[key][outcome]) })),
  ];
  return html`
    <${Table} label="Counts" columns=${columns} rows=${shown} keyOf=${(key) => key} empty="The gate has not acted on any request." />
    <${Pager} label="counts" offset=${offset} size=${COUNTS_PER_PAGE} total=${keys.length} onMove=${setOffset} />
  `;
}
