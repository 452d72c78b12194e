// Forms and their fields. A field keeps what was typed when the page is drawn again; `initial` is only its first value.

import { html, useId, useRef, useState } from "../vendor/preact.js";
import { Problem } from "./parts.js";

// Runs `run` with the form's elements, once for each submission, and keeps the message of what it throws.
export function useSubmit(run, firstProblem = null) {
  const [{ isBusy, problem }, setState] = useState({ isBusy: false, problem: firstProblem });
  const running = useRef(false);
  async function onSubmit(event) {
    event.preventDefault();
    if (running.current) return;
    const form = event.currentTarget;
    running.current = true;
    setState({ isBusy: true });
    try {
      await run(form.elements, form);
      setState({ isBusy: false });
    } catch (error) {
      const control = controlAtFault(form, error.field);
      control?.focus();
      setState({ isBusy: false, problem: control ? `${control.labels[0].textContent}: ${error.message}` : error.message });
    } finally {
      running.current = false;
    }
  }
  return { onSubmit, isBusy, problem };
}

// A control is named after the field of the request that it fills.
function controlAtFault(form, path) {
  const controls = (path ?? "").split(".").map((name) => form.elements.namedItem(name));
  return controls.findLast((control) => control?.labels?.length);
}

// A form on a page. `actions` stand beside the button that submits it.
export function Form({ run, verb, actions, problem: firstProblem, children, ...rest }) {
  const { onSubmit, isBusy, problem } = useSubmit(run, firstProblem);
  return html`
    <form class="stack" aria-busy=${isBusy} onSubmit=${onSubmit} ...${rest}>
      ${children}
      <${Problem}>${problem}<//>
      <div class="actions"><button class="primary">${verb}</button>${actions}</div>
    </form>
  `;
}

function Labelled({ label, hint, children: control }) {
  const id = useId();
  const hintId = hint ? `${id}-hint` : undefined;
  return html`
    <div class="field">
      <label for=${id}>${label}</label>
      ${control({ id, "aria-describedby": hintId })}
      ${hint && html`<p id=${hintId} class="hint">${hint}</p>`}
    </div>
  `;
}

// The browser must neither remember personal text nor send it to a spelling service.
const PRIVATE = { autocomplete: "off", spellcheck: false };

function useInitial(initial) {
  return useRef(initial ?? undefined).current;
}

export function Field({ label, hint, initial, ...rest }) {
  const value = useInitial(initial);
  return html`<${Labelled} label=${label} hint=${hint}>${(ids) => html`<input dir="auto" defaultValue=${value} ...${PRIVATE} ...${ids} ...${rest} />`}<//>`;
}

export function TextArea({ label, hint, initial, ...rest }) {
  const value = useInitial(initial);
  return html`<${Labelled} label=${label} hint=${hint}>${(ids) => html`<textarea rows="3" dir="auto" defaultValue=${value} ...${PRIVATE} ...${ids} ...${rest} />`}<//>`;
}

// `options` maps each value to its text. A list of such pairs keeps the order of values that are numbers.
export function Select({ label, hint, options, initial, ...rest }) {
  const chosen = useInitial(initial);
  const pairs = Array.isArray(options) ? options : Object.entries(options);
  const items = pairs.map(([value, text]) => html`<option key=${value} value=${value} selected=${value === chosen}>${text}</option>`);
  return html`<${Labelled} label=${label} hint=${hint}>${(ids) => html`<select ...${ids} ...${rest}>${items}</select>`}<//>`;
}

// A checkbox, or with type="radio" one of a group.
export function Check({ label, initial, ...rest }) {
  const checked = useInitial(initial);
  return html`<label class="check"><input type="checkbox" defaultChecked=${checked} ...${rest} /><span>${label}</span></label>`;
}

export const lines = (field) => field.value.split("\n").map((line) => line.trim()).filter(Boolean);
