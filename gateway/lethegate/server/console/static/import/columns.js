// The file's columns, and what each means.

import { Check, Select } from "../shared/form.js";
import { Button, Card, Problem, theirs } from "../shared/parts.js";
import { Table } from "../shared/table.js";
import { clipped } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

const DATE_ORDERS = { "": "Choose…", day_first: "Day first: 01/02 is 1 February", month_first: "Month first: 01/02 is 2 January" };

// `mapping` is what the user has chosen: {fields, header, dates}. The server suggests the rest.
export function Columns({ preview: { columns, fields, header, problem, asks_for_dates }, mapping, onChange }) {
  const change = (choice) => onChange({ ...mapping, ...choice });
  const shown = Object.fromEntries(columns.map(({ number, field }) => [number, mapping.fields[number] ?? field]));
  const isConfirmed = Object.keys(mapping.fields).length === columns.length;
  const meaning = ({ number, heading }) => html`
    <select
      aria-label="Meaning of ${heading}" value=${shown[number]}
      onChange=${({ target }) => change({ fields: { ...mapping.fields, [number]: target.value } })}
    >
      ${Object.entries(fields).map(([value, label]) => html`<option value=${value}>${label}</option>`)}
    </select>
  `;
  const table = [
    { heading: "Column", cell: ({ heading }) => html`<b>${theirs(clipped(heading, 80))}</b>` },
    { heading: "First values", cell: ({ samples }) => samples.map((sample) => html`<small>${theirs(clipped(sample, 80))}</small>`) },
    { heading: "Meaning", cell: meaning },
  ];
  return html`
    <${Card} title="2. Check what its columns mean">
      ${columns.length > 0 && html`
        <${Check} label="The first row holds headings" checked=${mapping.header ?? header} onChange=${({ target }) => change({ header: target.checked, fields: {} })} />
      `}
      <${Table} label="Columns" columns=${table} rows=${columns} keyOf=${({ number }) => number} isForm empty="This file has no columns to choose from." />
      ${(asks_for_dates || mapping.dates) && html`
        <${Select} label="Order of dates" options=${DATE_ORDERS} onChange=${({ target }) => change({ dates: target.value })} />
      `}
      <${Problem}>${problem}<//>
      ${problem && !isConfirmed && !asks_for_dates && html`
        <div class="actions"><${Button} onClick=${() => change({ fields: shown })}>These meanings are right<//></div>
      `}
    <//>
  `;
}
