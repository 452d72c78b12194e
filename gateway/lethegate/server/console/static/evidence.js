// A subject's due date, and the download of their signed evidence.

import { admin, download } from "./api.js";
import { ask } from "./ask.js";
import { announce, badge, element, small, theirs } from "./dom.js";

const DUE = { met: ["teal", "Met"], later: ["grey", "Due"], this_week: ["amber", "Due soon"], overdue: ["red", "Overdue"] };

export const dueDate = (due) => due && small(badge(...DUE[due.status]), ` to be ${due.goal} by ${due.date}`);

export function editDueDate(id, { key, due }) {
  const option = (value, text) => element("option", { value, selected: due?.goal === value }, text);
  ask({
    title: ["Due date for ", theirs(id)],
    text: "An alert is raised in the seven days before it, and when it has passed. It ends at midnight UTC.",
    fields: [
      element("label", {}, "Date, or empty for none", element("input", { name: "date", type: "date", value: due?.date, max: "9999-12-31" })),
      element("label", {}, "By then the subject must be", element("select", { name: "goal" }, option("erased", "Erased"), option("blocked", "Blocked or erased"))),
    ],
    verb: "Save",
    async run({ date, goal }) {
      if (date.value) await admin("PUT", `subjects/${key}/due-date`, { date: date.value, goal: goal.value });
      else await admin("DELETE", `subjects/${key}/due-date`);
      return [theirs(id), date.value ? ` is due on ${date.value}.` : " has no due date."];
    },
  });
}

export async function downloadEvidence(key) {
  try {
    await download(`subjects/${key}/evidence.zip`, `evidence-${key}.zip`);
  } catch (error) {
    announce(error.message);
  }
}
