// A subject's names, the forms that are matched for them, and the phrases that are let through.

import { admin } from "../shared/api.js";
import { ask, Dialog, openDialog } from "../shared/dialog.js";
import { Check, Field } from "../shared/form.js";
import { chooseForms } from "../shared/name-forms.js";
import { Button, Card, Fold, theirs } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { PagedTable } from "../shared/table.js";
import { count } from "../shared/wording.js";
import { html, useState } from "../vendor/preact.js";
import { removable } from "./items.js";

const change = ({ key }, body) => admin("PATCH", `detectors/${key}/names`, body);

export function Names({ detector }) {
  const { names, outgoing_names: outgoing, forms, allowed_phrases: phrases } = detector;
  const actions = html`
    <${Button} onClick=${() => openDialog(html`<${AddName} detector=${detector} />`)}>Add a name<//>
    ${forms.length > 0 && html`<${Button} onClick=${() => editForms(detector)}>Choose the forms<//>`}
    ${names.length > 0 && html`<${Button} onClick=${() => allowPhrase(detector)}>Allow a phrase<//>`}
  `;
  return html`
    <${Card} title="Names" actions=${canOperate() && actions}>
      <${PagedTable}
        label="Names" size=${10} rows=${names} empty="No name is listed."
        columns=${removable("Listed name", theirs, "Remove", (name) => removeName(detector, name))}
      />
      ${outgoing.length > 0 && html`<p class="notice">Still matched until a fit of the present names has ended: ${theirs(outgoing.join("; "))}</p>`}
      ${forms.length > 0 && html`<${Forms} forms=${forms} />`}
      ${phrases.length > 0 && html`
        <${PagedTable}
          label="Allowed phrases" size=${10} rows=${phrases}
          columns=${removable("Allowed phrase", theirs, "Remove", (phrase) => disallowPhrase(detector, phrase))}
        />
      `}
    <//>
  `;
}

function Forms({ forms }) {
  const [struck, matched] = [true, false].map((wanted) => forms.filter((form) => form.struck === wanted));
  const listed = (some) => theirs(some.map(({ text }) => text).join("; "));
  return html`
    <${Fold} summary="${count(matched.length, "other form")} matched"><p>${listed(matched)}</p><//>
    ${struck.length > 0 && html`<p>Struck, and so not matched: ${listed(struck)}</p>`}
  `;
}

function AddName({ detector }) {
  const [isCommon, setCommon] = useState(false);
  async function run({ add, confirm_common_names: confirmed }) {
    try {
      await change(detector, { add: [add.value], confirm_common_names: confirmed?.checked ?? false });
    } catch (error) {
      if (error.field === "names") setCommon(true);
      throw error;
    }
    return ["Added ", theirs(add.value.trim()), "."];
  }
  return html`
    <${Dialog} title="Add a name" text="It is matched as soon as it is added. The other names and all examples stay." verb="Add" run=${run}>
      <${Field} label="Name" name="add" required hint="An alias, a former name, an email address or a phone number." />
      ${isCommon && html`<${Check} name="confirm_common_names" label="This is meant: refuse every use of it" />`}
    <//>
  `;
}

function removeName(detector, name) {
  ask({
    title: ["Remove ", theirs(name), "?"],
    text: detector.purged
      ? "It will no longer be matched as text. The examples were purged, so what the fit learned of it stays."
      : "Requests that use only this name may be answered from now on, and will be once the subject has been fitted again.",
    verb: "Remove",
    dangerous: true,
    async run() {
      await change(detector, { remove: [name] });
      return ["Removed ", theirs(name), "."];
    },
  });
}

function editForms(detector) {
  const { names, forms } = detector;
  async function run(chosen) {
    // Only the differences are sent, so that a colleague's change in the meantime stays.
    const toggled = chosen.filter(({ struck }, at) => struck !== forms[at].struck);
    const [strike, restore] = [true, false].map((wanted) => toggled.filter(({ struck }) => struck === wanted).map(({ text }) => text));
    await change(detector, { strike, restore });
    return "Saved the forms.";
  }
  chooseForms({ name: names[0], forms, verb: "Save", run });
}

function allowPhrase(detector) {
  ask({
    title: "Allow a phrase",
    text: "A name is not matched inside this phrase, such as a namesake's name. Any other mention in the same text still is.",
    fields: html`<${Field} label="Phrase" name="allow" required hint="The name with the words around it, exactly as written." />`,
    verb: "Allow",
    async run({ allow }) {
      await change(detector, { allow: [allow.value] });
      return "Allowed the phrase.";
    },
  });
}

function disallowPhrase(detector, phrase) {
  ask({
    title: "Stop allowing this phrase?",
    fields: html`<blockquote dir="auto">${phrase}</blockquote>`,
    verb: "Remove",
    async run() {
      await change(detector, { disallow: [phrase] });
      return "The phrase is no longer allowed.";
    },
  });
}
