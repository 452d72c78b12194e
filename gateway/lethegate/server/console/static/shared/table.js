// A table whose rows become cards on a narrow screen, and which the keyboard passes in one stop.

import { html, useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { Empty } from "./parts.js";
import { number } from "./wording.js";

const CONTROLS = "a[href], button, input, select, summary";
const STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };
const MOST_TABBED_ROWS = 5;

// Each column is {heading, cell}, where `cell` draws a row's part. It may add `kind` ("number", "buttons" or "select"),
// `head` to draw in place of the heading, and `sorted` ("ascending" or "descending"). With `isForm`, Tab stops in every row.
export function Table({ label, columns, rows, keyOf = (_, index) => index, empty = "Nothing to show.", isForm }) {
  const body = useRef();
  const isLong = !isForm && rows.length > MOST_TABBED_ROWS;
  const keyboard = useOneTabbedRow(body, isLong);
  if (!rows.length) return html`<${Empty}>${empty}<//>`;
  const head = ({ heading, head = heading, kind, sorted }) => html`<th scope="col" class=${kind} aria-sort=${sorted}>${head}</th>`;
  const line = (row, index) => html`
    <tr key=${keyOf(row, index)}>
      ${columns.map(({ heading, cell, kind }) => html`<td class=${kind} data-heading=${heading}><div>${cell(row)}</div></td>`)}
    </tr>
  `;
  return html`
    <div class="table">
      <table aria-label=${label}>
        <thead><tr>${columns.map(head)}</tr></thead>
        <tbody ref=${body} ...${keyboard}>${rows.map(line)}</tbody>
      </table>
      ${isLong && html`<p class="hint keys">The up and down arrows move between rows.</p>`}
    </div>
  `;
}

// Tab stops only in the row that last had the focus, and the arrow keys lead to the others.
function useOneTabbedRow(body, isLong) {
  const current = useRef();
  const controls = (row) => [...row.querySelectorAll(CONTROLS)].filter((control) => !control.disabled);
  const usableRows = () => [...(body.current?.rows ?? [])].filter((row) => controls(row).length);
  function mark() {
    const rows = usableRows();
    const tabbed = rows.includes(current.current) ? current.current : rows[0];
    for (const row of rows) for (const control of controls(row)) control.tabIndex = !isLong || row === tabbed ? 0 : -1;
  }
  useLayoutEffect(mark);
  return {
    onFocusIn({ target }) {
      current.current = target.closest("tr");
      mark();
    },
    onKeyDown(event) {
      if (!Object.hasOwn(STEPS, event.key) || event.target.matches("select, input:not([type=checkbox])")) return;
      event.preventDefault();
      const [rows, from] = [usableRows(), event.target.closest("tr")];
      const there = controls(rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(from) + STEPS[event.key]))]);
      (there[controls(from).indexOf(event.target)] ?? there.at(-1)).focus();
    },
  };
}

export function Pager({ label, offset, size, total, onMove }) {
  if (total <= size && offset === 0) return null;
  // Not disabled at either end, since a disabled button would lose the keyboard's place.
  const step = (text, to, isPossible) =>
    html`<button type="button" aria-disabled=${!isPossible} onClick=${() => isPossible && onMove(to)}>${text}</button>`;
  return html`
    <nav class="pager" aria-label="Pages of ${label}">
      <span aria-live="polite">${number(offset + 1)}–${number(Math.min(offset + size, total))} of ${number(total)}</span>
      ${step("Previous", Math.max(0, offset - size), offset > 0)}
      ${step("Next", offset + size, offset + size < total)}
    </nav>
  `;
}

// A table of rows that are all at hand, `size` at a time.
export function PagedTable({ rows, size = 25, ...rest }) {
  const [wanted, setOffset] = useState(0);
  const offset = wanted < rows.length ? wanted : 0;
  return html`
    <${Table} rows=${rows.slice(offset, offset + size)} ...${rest} />
    <${Pager} label=${rest.label} offset=${offset} size=${size} total=${rows.length} onMove=${setOffset} />
  `;
}
