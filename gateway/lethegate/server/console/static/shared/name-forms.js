// The dialog in which the forms derived from a name are kept or struck.

import { html } from "../vendor/preact.js";
import { ask } from "./dialog.js";
import { Check } from "./form.js";
import { theirs } from "./parts.js";

// `run` is given the same forms, each with `struck` as it was chosen. A `fixed` one cannot be changed here.
export function chooseForms({ name, forms, verb, run }) {
  const box = ({ text, kind, struck, fixed }, at) => {
    const label = html`${theirs(text)} <small>${fixed ? "struck before; restore it on the subject's page" : kind}</small>`;
    return html`<${Check} name="form-${at}" label=${label} initial=${!struck} disabled=${fixed} />`;
  };
  ask({
    title: ["Name forms of ", theirs(name)],
    text: "Untick a form that means somebody else. The listed names, their typing slips and other scripts are always matched.",
    fields: html`<fieldset class="name-forms"><legend class="unseen">Forms to match</legend>${forms.map(box)}</fieldset>`,
    verb,
    wide: true,
    run: (boxes) => run(forms.map((form, at) => ({ ...form, struck: !boxes[`form-${at}`].checked }))),
  });
}
