// The stored keys, which only an admin sees.

import { admin } from "../shared/api.js";
import { Loaded, useData } from "../shared/data.js";
import { ask } from "../shared/dialog.js";
import { Check, Field, Select } from "../shared/form.js";
import { badge, Button, Card, code, Page, theirs } from "../shared/parts.js";
import { PagedTable } from "../shared/table.js";
import { moment, number } from "../shared/wording.js";
import { html, useState } from "../vendor/preact.js";

const ROLES = {
  caller: "Caller: uses the model",
  checker: "Checker: only checks other models' text",
  viewer: "Viewer: sees no personal text",
  operator: "Operator: manages subjects and checkpoints",
  approver: "Approver: reads, and approves changes",
  admin: "Admin: does all that staff can, and manages keys",
  worker: "Worker: a program that carries out erasures",
};
const STATUSES = { active: ["teal", "Active"], expired: ["amber", "Expired"], revoked: ["grey", "Revoked"] };

const COLUMNS = [
  { heading: "Key", cell: ({ id, name, created_by }) => html`<b>${theirs(name)}</b><small>${code(id)} · made by ${theirs(created_by)}</small>` },
  {
    heading: "Role",
    cell: ({ role, team, exempt, may_probe }) =>
      html`${role} ${exempt && badge("red", "Exempt")} ${may_probe && badge("amber", "May probe")}${team && html`<small>team ${theirs(team)}</small>`}`,
  },
  {
    heading: "Status",
    cell: ({ status, expires_at }) => [badge(...STATUSES[status]), expires_at && status !== "revoked" && html`<small>until ${moment(expires_at)}</small>`],
  },
  { heading: "Limit", cell: ({ requests_per_minute: limit }) => (limit ? `${number(limit)} a minute` : "–") },
  {
    heading: "Actions",
    kind: "buttons",
    cell: (key) => key.status !== "revoked" && html`
      <${Button} of=${key.name} onClick=${() => change(key)}>Change<//>
      <${Button} of=${key.name} onClick=${() => revoke(key)}>Revoke<//>
    `,
  },
];

export function KeysPage() {
  const [filter, setFilter] = useState("");
  const wanted = filter.trim().toLowerCase();
  const found = (keys) =>
    keys
      .filter(({ id, name, role, team }) => [id, name, role, team ?? ""].some((text) => text.toLowerCase().includes(wanted)))
      .reverse()
      .sort((a, b) => (a.status === "revoked") - (b.status === "revoked"));
  return html`
    <${Page} title="Keys" hint="Those that the server was started with are not listed." actions=${html`<${Button} kind="primary" onClick=${add}>Add a key<//>`}>
      <${Card}>
        <${Field} label="Filter by holder, role or team" type="search" onInput=${({ target }) => setFilter(target.value)} />
        <${Loaded} from=${useData("keys")}>
          ${({ keys }) => html`
            <${PagedTable} label="Keys" columns=${COLUMNS} rows=${found(keys)} keyOf=${({ id }) => id} empty=${wanted ? "No key matches." : "No stored keys."} />
          `}
        <//>
      <//>
    <//>
  `;
}

const settingFields = (key = {}) => html`
  <${Field} label="A caller's team" name="team" initial=${key.team} />
  <${Field} label="Requests a minute" name="requests_per_minute" type="number" min="1" initial=${key.requests_per_minute} />
  <${Field} label="Expires at the start of this day (UTC)" name="expires_at" type="date" initial=${key.expires_at?.slice(0, 10)} />
  <${Check} label="Exempt: its requests are not refused, and each such use is recorded" name="exempt" initial=${key.exempt} />
  <${Check} label="May probe: it is never slowed, as an audit needs" name="may_probe" initial=${key.may_probe} />
`;

const settings = ({ team, requests_per_minute: limit, expires_at: expiry, exempt, may_probe: probe }) => ({
  team: team.value.trim() || null,
  requests_per_minute: limit.valueAsNumber || null,
  ...(expiry.value !== expiry.defaultValue && { expires_at: expiry.valueAsDate }),
  exempt: exempt.checked,
  may_probe: probe.checked,
});

function add() {
  ask({
    title: "Add a key",
    text: "The history will call its holder by this name.",
    fields: html`<${Field} label="Name" name="name" required /><${Select} label="Role" name="role" options=${ROLES} />${settingFields()}`,
    verb: "Add",
    async run(values) {
      const made = await admin("POST", "keys", { name: values.name.value.trim(), role: values.role.value, ...settings(values) });
      showSecret(made);
      return ["Added ", theirs(made.name), "."];
    },
  });
}

function showSecret({ name, secret, warnings }) {
  ask({
    title: ["The key of ", theirs(name)],
    text: "Copy it now. The server keeps only its hash, and cannot show it again.",
    fields: html`<${Field} label="Secret" readonly initial=${secret} />${warnings.map((warning) => html`<p class="warning">${warning}</p>`)}`,
  });
}

function change(key) {
  ask({
    title: ["Change the key of ", theirs(key.name)],
    text: "Its secret stays the same.",
    fields: settingFields(key),
    verb: "Save",
    async run(values) {
      await admin("PATCH", `keys/${key.id}`, settings(values));
      return ["Changed ", theirs(key.name), "."];
    },
  });
}

function revoke({ id, name }) {
  ask({
    title: ["Revoke the key of ", theirs(name), "?"],
    text: "No replica will accept it again. This cannot be undone.",
    verb: "Revoke",
    dangerous: true,
    async run() {
      await admin("DELETE", `keys/${id}`);
      return ["Revoked ", theirs(name), "."];
    },
  });
}
