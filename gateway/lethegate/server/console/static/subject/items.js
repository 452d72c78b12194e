// Lists whose items are each removed alone.

import { Button, theirs } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { clipped } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

const SHOWN_CHARACTERS = 400;

// An example is a text, or a prompt with its response.
export const partsOf = (item) => (typeof item === "string" ? [item] : [item.prompt, item.response].filter(Boolean));

export function shortened(item) {
  const [first, second] = partsOf(item).map((text) => theirs(clipped(text, SHOWN_CHARACTERS)));
  return [first, second && html`<small>${second}</small>`];
}

export const quoted = (item) => partsOf(item).map((text) => html`<blockquote class="quoted" dir="auto" tabindex="0">${text}</blockquote>`);

// A table's columns: the item, and for those who may change it a button named `verb`.
export function removable(heading, cell, verb, onRemove) {
  const button = (item) => html`<${Button} of=${clipped(partsOf(item)[0], 80)} onClick=${() => onRemove(item)}>${verb}<//>`;
  return [{ heading, cell }, ...(canOperate() ? [{ heading: "Actions", kind: "buttons", cell: button }] : [])];
}
