// Imports an export of tickets: the file, what its columns mean, and a review of the cases in it.

import { Card, Fold, Page, Problem, theirs } from "../shared/parts.js";
import { useReading, useUpload } from "../shared/upload.js";
import { html, useRef, useState } from "../vendor/preact.js";
import { Columns } from "./columns.js";
import { Review } from "./review.js";

export function ImportPage() {
  const upload = useUpload("Export of tickets", "A spreadsheet, CSV or JSON file with a row for each request, of up to 32 MiB and 2,000 cases.");
  return html`
    <${Page} title="Import tickets" hint="Nothing is saved until you press Import.">
      <${Card} title="1. Choose the file">
        ${upload.fileField}
        <${Fold} summary="Format and Encoding">${upload.formatFields}<//>
      <//>
      ${upload.file && html`<${Reading} key=${upload.number} upload=${upload} />`}
    <//>
  `;
}

function Reading({ upload }) {
  const [mapping, setMapping] = useState({ fields: {} });
  const [choices, setChoices] = useState(new Map()); // here, as the review is drawn afresh for each mapping
  const column = Object.entries(mapping.fields).map(([number, field]) => `${number}=${field}`);
  const { data: preview, error, isStale } = useReading("cases/preview", upload, { column, header: mapping.header, dates: mapping.dates }, true);
  // After an error, the last columns stay so that the mapping can be mended.
  const last = useRef();
  last.current = preview ?? last.current;
  return html`
    <${Problem}>${error && [theirs(upload.file.name), ": ", error.message]}<//>
    ${last.current && html`<${Columns} preview=${last.current} mapping=${mapping} onChange=${setMapping} />`}
    <p class="hint" role="status">${isStale && "Reading the file…"}</p>
    ${preview && !isStale && !preview.problem && html`<${Review} preview=${preview} choices=${choices} onChange=${setChoices} />`}
  `;
}
