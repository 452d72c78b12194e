// The small parts that pages are made of. A string only ever becomes text or an attribute's value, never markup.

import { html, useId, useState } from "../vendor/preact.js";
import { announceProblem } from "./announce.js";

// Isolated, so that right-to-left text cannot reorder what stands beside it.
export const theirs = (text) => html`<bdi>${text}</bdi>`;
export const code = (text) => html`<code>${text}</code>`;

// The tones are teal, amber, red, violet, blue and grey.
export const badge = (tone, text) => html`<span class="badge ${tone}">${text}</span>`;

export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;

// It stays in the page while empty, or a screen reader would miss what arrives in it.
export const Problem = ({ children }) => html`<p class="problem" role="alert">${children}</p>`;

export const Fold = ({ summary, children, ...rest }) =>
  html`<details ...${rest}><summary>${summary}</summary><div class="stack">${children}</div></details>`;

export const Page = ({ title, hint, actions, children }) => html`
  <header class="page-head">
    <div><h1 tabindex="-1">${title}</h1>${hint && html`<p class="hint">${hint}</p>`}</div>
    ${actions && html`<div class="actions">${actions}</div>`}
  </header>
  ${children}
`;

export function Card({ title, hint, actions, children, ...rest }) {
  const id = useId();
  return html`
    <section class="card stack" aria-labelledby=${title && id} ...${rest}>
      ${title && html`
        <header>
          <div><h2 id=${id}>${title}</h2>${hint && html`<p class="hint">${hint}</p>`}</div>
          ${actions && html`<div class="actions">${actions}</div>`}
        </header>
      `}
      ${children}
    </section>
  `;
}

// `of` tells a screen reader which row's button this is. An `onClick` that takes time runs once at a time, and what it
// throws is announced. `kind` is "primary" or "danger".
export function Button({ of, kind, onClick, children, ...rest }) {
  const [isBusy, setBusy] = useState(false);
  async function click(event) {
    if (isBusy) return;
    setBusy(true);
    try {
      await onClick(event);
    } catch (error) {
      announceProblem(error.message);
    } finally {
      setBusy(false);
    }
  }
  const label = of == null ? undefined : `${[children].flat().join("")}: ${of}`;
  return html`<button type="button" class=${kind} aria-label=${label} aria-busy=${isBusy} onClick=${click} ...${rest}>${children}</button>`;
}
