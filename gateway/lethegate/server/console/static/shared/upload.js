// A file for the server to read, with the controls that say how.

import { html, useState } from "../vendor/preact.js";
import { admin, SLOW_SECONDS, withQuery } from "./api.js";
import { useData } from "./data.js";
import { Field, Select } from "./form.js";

const MOST_MEBIBYTES = 32;
const FORMATS = ["csv", "tsv", "xlsx", "json", "jsonl", "txt", "md"];
const ENCODINGS = ["utf-8", "windows-1252", "windows-1250", "windows-1251", "shift_jis", "gb18030", "big5", "euc-kr"];

// Gives the chosen `file`, a `number` that tells one choice from the next, and the fields to draw.
export function useUpload(label, hint) {
  const [upload, setUpload] = useState({ number: 0, format: "", encoding: "" });
  const change = (name, read) => ({ target }) => setUpload((old) => ({ ...old, [name]: read(target), number: old.number + 1 }));
  const formats = { "": "By the file's suffix", ...Object.fromEntries(FORMATS.map((format) => [format, format])) };
  return {
    ...upload,
    fileField: html`<${Field} label=${label} hint=${hint} type="file" onChange=${change("file", ({ files }) => files[0])} />`,
    formatFields: html`
      <div class="pair">
        <${Select} label="Format" options=${formats} onChange=${change("format", ({ value }) => value)} />
        <${Field} label="Encoding" initial="utf-8" list="encodings" onChange=${change("encoding", ({ value }) => value.trim())} />
        <datalist id="encodings">${ENCODINGS.map((encoding) => html`<option value=${encoding} />`)}</datalist>
      </div>
    `,
  };
}

// Sends the file to `route` whenever it or the `parameters` change, and gives what `useData` gives.
export function useReading(route, { file, number, format, encoding }, parameters, keep = false) {
  async function load() {
    const suffix = format || file.name.match(/\.([a-z]{1,16})$/i)?.[1];
    if (!suffix) throw new Error("The file's name has no suffix. Choose its Format.");
    if (file.size > MOST_MEBIBYTES * 2 ** 20) throw new Error(`The file is larger than the limit of ${MOST_MEBIBYTES} MiB.`);
    return admin("POST", withQuery(route, { format: suffix, encoding, ...parameters }), file, { isRead: true, seconds: SLOW_SECONDS });
  }
  return useData(file ? JSON.stringify([number, parameters]) : null, { load, seconds: null, keep });
}
