// A short message that says what has just been done.

import { html } from "../vendor/preact.js";
import { SharedValue } from "./value.js";

const SHOWN_SECONDS = 8;
const current = new SharedValue({});
let fading;

export function announce(message) {
  current.set({ message });
  clearTimeout(fading);
  fading = setTimeout(() => current.set({}), SHOWN_SECONDS * 1000);
}

// It stays until it is dismissed, or the next message comes.
export function announceProblem(message) {
  clearTimeout(fading);
  current.set({ message, isProblem: true });
}

export function Announcements() {
  const { message, isProblem } = current.use();
  return html`
    <div class="announcement ${isProblem ? "red" : ""} ${message ? "shown" : ""}">
      <p id="done" role="status">${message}</p>
      ${isProblem && html`<button type="button" onClick=${() => current.set({})}>Dismiss</button>`}
    </div>
  `;
}
