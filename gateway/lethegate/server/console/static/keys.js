// The stored keys, which only an admin sees.

import { admin } from "./api.js";
import { ask } from "./ask.js";
import { action, badge, byId, code, element, empty, row, show, small, table, theirs } from "./dom.js";
import { changes, state } from "./state.js";
import { moment, number } from "./wording.js";

const MOST_ROWS = 50;
const ROLES = {
  caller: "Caller: uses the model",
  checker: "Checker: only checks other models' text",
  viewer: "Viewer: sees no personal text",
  operator: "Operator: manages subjects and checkpoints",
  approver: "Approver: reads, and approves changes",
  admin: "Admin: does all that staff can, and manages keys",
};
const STATUSES = { active: ["teal", "Active"], expired: ["amber", "Expired"], revoked: ["grey", "Revoked"] };

changes.addEventListener("loaded", draw);
byId("key-filter").addEventListener("input", draw);
byId("add-key").addEventListener("click", add);

function draw() {
  byId("keys").hidden = byId("keys-link").hidden = !state.keys;
  const wanted = byId("key-filter").value.trim().toLowerCase();
  const found = (state.keys?.keys ?? [])
    .filter(({ id, name, role, team }) => [id, name, role, team ?? ""].some((text) => text.toLowerCase().includes(wanted)))
    .reverse()
    .sort((a, b) => (a.status === "revoked") - (b.status === "revoked"));
  show(
    byId("key-list"),
    found.length ? table(["Key", "Role", "Status", "Limit", "Actions"], found.slice(0, MOST_ROWS).map(keyRow)) : empty("No stored keys."),
    found.length > MOST_ROWS && empty(`And ${number(found.length - MOST_ROWS)} more. Use the filter to find one.`),
  );
}

function keyRow(key) {
  const { id, name, role, team, exempt, may_probe, status, expires_at, requests_per_minute, created_by } = key;
  return row(
    [element("b", {}, theirs(name)), small(code(id), " · made by ", theirs(created_by))],
    [role, " ", exempt && badge("red", "Exempt"), may_probe && badge("amber", "May probe"), team && small("team ", theirs(team))],
    [badge(...STATUSES[status]), expires_at && status !== "revoked" && small(`until ${moment(expires_at)}`)],
    requests_per_minute ? `${number(requests_per_minute)} a minute` : "–",
    element("div", { class: "actions" }, status !== "revoked" && [action("Change", name, () => change(key)), action("Revoke", name, () => revoke(key))]),
  );
}

const field = (label, attributes) => element("label", {}, label, element("input", { autocomplete: "off", ...attributes }));
const check = (label, name, checked) => element("label", { class: "check" }, element("input", { type: "checkbox", name, checked }), label);

const settingFields = (key = {}) => [
  field("A caller's team", { name: "team", value: key.team }),
  field("Requests a minute", { name: "limit", type: "number", min: 1, value: key.requests_per_minute }),
  field("Expires at the start of this day (UTC)", { name: "expiry", type: "date", value: key.expires_at?.slice(0, 10) }),
  check("Exempt: its requests are not refused, and each such use is recorded", "exempt", key.exempt),
  check("May probe: it is never slowed, as an audit needs", "probe", key.may_probe),
];

const settings = ({ team, limit, expiry, exempt, probe }) => ({
  team: team.value.trim() || null,
  requests_per_minute: limit.valueAsNumber || null,
  ...(expiry.value !== expiry.defaultValue && { expires_at: expiry.valueAsDate }),
  exempt: exempt.checked,
  may_probe: probe.checked,
});

function add() {
  const roles = Object.entries(ROLES).map(([value, text]) => element("option", { value }, text));
  ask({
    title: "Add a key",
    text: "The history will call its holder by this name.",
    fields: [field("Name", { name: "holder", required: true }), element("label", {}, "Role", element("select", { name: "kind" }, roles)), settingFields()],
    verb: "Add",
    async run(values) {
      const made = await admin("POST", "keys", { name: values.holder.value.trim(), role: values.kind.value, ...settings(values) });
      showSecret(made);
      return ["Added ", theirs(made.name), "."];
    },
  });
}

function showSecret({ name, secret, warnings }) {
  ask({
    title: ["The key of ", theirs(name)],
    text: "Copy it now. The server keeps only its hash, and cannot show it again.",
    fields: [field("Secret", { readonly: "", value: secret }), warnings.map((warning) => element("p", { class: "warning" }, warning))],
    verb: "Done",
    run: () => null,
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
