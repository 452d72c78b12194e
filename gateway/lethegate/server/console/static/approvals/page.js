// Changes that wait for a second person.

import { admin } from "../shared/api.js";
import { Loaded, useData } from "../shared/data.js";
import { ask } from "../shared/dialog.js";
import { badge, Button, Card, code, Page, theirs } from "../shared/parts.js";
import { hasRole, me } from "../shared/session.js";
import { PagedTable } from "../shared/table.js";
import { moment } from "../shared/wording.js";
import { html } from "../vendor/preact.js";

const STATUSES = {
  waiting: ["amber", "Waiting"],
  approved: ["blue", "Approved"],
  used: ["teal", "Done"],
  declined: ["red", "Declined"],
  expired: ["grey", "Expired"],
};
const CHANGES = { unblock: "Unblocking", delete: "Deleting", override: "An override", key: "A key", other: "A change" };

const isOpen = ({ status }) => status === "waiting" || status === "approved";

const COLUMNS = [
  {
    heading: "Change",
    cell: ({ id, change, detail }) => html`<b>${CHANGES[change] ?? CHANGES.other}</b> ${code(id)}${detail && html`<small>${theirs(detail)}</small>`}`,
  },
  { heading: "Asked by", cell: ({ requested_by, requested_at }) => html`${theirs(requested_by)}<small>${moment(requested_at)}</small>` },
  { heading: "Status", cell: status },
  { heading: "Actions", kind: "buttons", cell: buttons },
];

export const ApprovalsPage = () => html`
  <${Page} title="Approvals" hint="Unblocking, deleting, overriding and new keys need a second person.">
    <${Card}>
      <${Loaded} from=${useData("approvals")}>
        ${({ approvals }) => html`
          <${PagedTable}
            label="Approvals" columns=${COLUMNS} keyOf=${({ id }) => id} empty="Nothing waits for approval."
            rows=${approvals.toSorted((a, b) => isOpen(b) - isOpen(a))}
          />
        `}
      <//>
    <//>
  <//>
`;

function status({ status, requested_by, decided_by, expires_at }) {
  return html`
    ${badge(...STATUSES[status])}
    ${decided_by && html`<small>decided by ${theirs(decided_by)}</small>`}
    ${status === "approved" && html`<small>Not in effect until ${theirs(requested_by)} does it again, before ${moment(expires_at)}.</small>`}
  `;
}

function buttons(approval) {
  const [isOwn, isApprover] = [approval.requested_by === me.name, hasRole("approver", "admin")];
  const button = (verb, route) => html`<${Button} of=${approval.id} onClick=${() => decide(approval, verb, route)}>${verb}<//>`;
  return [
    approval.status === "waiting" && isApprover && !isOwn && button("Approve", "approve"),
    isOpen(approval) && (isOwn || isApprover) && button(isOwn ? "Withdraw" : "Decline", "decline"),
  ];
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
