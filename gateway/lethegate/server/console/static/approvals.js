// Changes that wait for a second person.

import { admin } from "./api.js";
import { ask } from "./ask.js";
import { action, badge, byId, code, element, empty, row, show, small, table, theirs } from "./dom.js";
import { changes, hasRole, state } from "./state.js";
import { moment } from "./wording.js";

const MOST_ENDED = 10;
const STATUSES = {
  waiting: ["amber", "Waiting"],
  approved: ["blue", "Approved"],
  used: ["teal", "Done"],
  declined: ["red", "Declined"],
  expired: ["grey", "Expired"],
};
const CHANGES = { unblock: "Unblocking", delete: "Deleting", override: "An override", key: "A key", other: "A change" };

const isOpen = ({ status }) => status === "waiting" || status === "approved";

changes.addEventListener("loaded", () => {
  byId("approvals").hidden = byId("approvals-link").hidden = !state.approvals;
  const all = state.approvals?.approvals ?? [];
  const rows = [...all.filter(isOpen), ...all.filter((one) => !isOpen(one)).slice(0, MOST_ENDED)].map(approvalRow);
  show(byId("approval-list"), rows.length ? table(["Change", "Asked by", "Status", "Actions"], rows) : empty("Nothing waits for approval."));
});

function approvalRow(approval) {
  const { id, status, change, detail, requested_by, requested_at, decided_by, expires_at } = approval;
  const [isOwn, isApprover] = [requested_by === state.me.name, hasRole("approver", "admin")];
  return row(
    [element("b", {}, CHANGES[change]), " ", code(id), detail && small(theirs(detail))],
    [theirs(requested_by), small(moment(requested_at))],
    [
      badge(...STATUSES[status]),
      decided_by && small("decided by ", theirs(decided_by)),
      status === "approved" && small("Not in effect until ", theirs(requested_by), ` does it again, before ${moment(expires_at)}.`),
    ],
    element(
      "div",
      { class: "actions" },
      status === "waiting" && isApprover && !isOwn && action("Approve", id, () => decide(approval, "Approve", "approve")),
      isOpen(approval) && (isOwn || isApprover) && action(isOwn ? "Withdraw" : "Decline", id, () => decide(approval, isOwn ? "Withdraw" : "Decline", "decline")),
    ),
  );
}

function decide({ id, detail, requested_by }, verb, route) {
  ask({
    title: [`${verb} the request of `, theirs(requested_by), "?"],
    text: theirs(detail),
    verb,
    dangerous: route === "approve",
    async run() {
      const { status } = await admin("POST", `approvals/${id}/${route}`);
      return `Request ${id} is ${status}.`;
    },
  });
}
