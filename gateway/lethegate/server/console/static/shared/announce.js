// Short messages that say what has just been done, or has failed.

import { html } from "../vendor/preact.js";
import { SharedValue } from "./value.js";

const SHOWN_SECONDS = 8;
const done = new SharedValue();
const problems = new SharedValue([]);
let fading;

export function announce(message) {
  done.set(message);
  clearTimeout(fading);
  fading = setTimeout(() => done.set(), SHOWN_SECONDS * 1000);
}

const allBut = (message) => problems.value.filter((other) => other !== message);

// It stays until it is dismissed, or a failed change could pass for a made one.
export const announceProblem = (message) => problems.set([...allBut(message), message]);

export function Announcements() {
  const problem = (message) => html`
    <div class="announcement red"><p>${message}</p><button type="button" onClick=${() => problems.set(allBut(message))}>Dismiss</button></div>
  `;
  return html`
    <div class="announcements stack">
      <div id="failed" class="stack" aria-live="assertive">${problems.use().map(problem)}</div>
      <div class="stack" role="status" id="done">${done.use() && html`<p class="announcement"><span>${done.value}</span></p>`}</div>
    </div>
  `;
}
