// The day by which a subject must be erased or blocked.

import { admin } from "../shared/api.js";
import { ask } from "../shared/dialog.js";
import { Field, Select } from "../shared/form.js";
import { GOALS } from "../shared/states.js";
import { html } from "../vendor/preact.js";

export function editDueDate({ key, due }) {
  ask({
    title: "Due date",
    text: "The case needs attention in the seven days before it, and once it has passed. It ends at midnight UTC.",
    fields: html`
      <${Field} label="Date" name="date" type="date" max="9999-12-31" initial=${due?.date} hint="Leave it empty for none." />
      <${Select} label="By then the subject must be" name="goal" options=${GOALS} initial=${due?.goal} />
    `,
    verb: "Save",
    async run({ date, goal }) {
      if (date.value) await admin("PUT", `subjects/${key}/due-date`, { date: date.value, goal: goal.value });
      else await admin("DELETE", `subjects/${key}/due-date`);
      return date.value ? `It is due on ${date.value}.` : "It has no due date.";
    },
  });
}
