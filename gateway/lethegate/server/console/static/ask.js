// A dialog that confirms a change. It stays open with the server's reason if the change is refused.

import { announce, element, onSubmit } from "./dom.js";
import { statePoll } from "./state.js";

// `run` takes the form's fields, makes the change, and returns what to announce.
export function ask({ title, text, fields = [], verb, dangerous = false, run }) {
  const cancel = element("button", { type: "button", click: () => dialog.close() }, "Cancel");
  const form = element(
    "form",
    {},
    element("h2", { id: "ask-title" }, title),
    element("p", {}, text),
    fields,
    element("p", { class: "problem", role: "alert" }),
    element("footer", {}, cancel, element("button", { class: dangerous ? "danger" : "primary" }, verb)),
  );
  const dialog = element("dialog", { "aria-labelledby": "ask-title", close: () => dialog.remove() }, form);
  onSubmit(form, async (values) => {
    announce(await run(values));
    dialog.close();
    statePoll.now();
  });
  document.body.append(dialog);
  dialog.showModal();
}
