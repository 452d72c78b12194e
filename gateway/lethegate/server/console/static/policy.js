// Whom a detector applies to and what it does, and each team's own choice.

import { admin, segment } from "./api.js";
import { ask } from "./ask.js";
import { action, byId, element, empty, row, show, small, table, theirs } from "./dom.js";
import { changes, state } from "./state.js";
import { clipped, number } from "./wording.js";

const ACTIONS = { refuse: "Refuse the request", mask: "Mask the mention and go on" };
const MENTIONS = { refuse: "Refuse the request", remove: "Remove the sentence and answer" };
const SERVER_DEFAULT = "As the server is set";

changes.addEventListener("loaded", drawTeams);
byId("add-team").addEventListener("click", () => editTeam());

export const policyNote = ({ teams, action: does }) =>
  [does === "mask" && small("by masking"), teams && small("only for ", theirs(clipped(teams.join(", "), 40)))];

export function editPolicy({ id, policy }) {
  ask({
    title: ["Policy of ", theirs(id)],
    text: "It is in force as soon as it is saved, with no new fit. An exempt key passes every detector.",
    fields: [
      element("label", {}, "Teams, one on each line, or none for all callers",
        element("textarea", { name: "teams", rows: 2, spellcheck: "false" }, policy.teams?.join("\n"))),
      choice("On a trigger", "does", ACTIONS, policy.action),
      element("label", {}, "Refusal message, or none for the server's",
        element("textarea", { name: "message", rows: 2, dir: "auto" }, policy.message)),
      choice("A mention in context", "mentions", { "": "As the caller's team is set", ...MENTIONS }, policy.context_mentions),
    ],
    verb: "Save",
    async run({ teams, does, message, mentions }) {
      const listed = teams.value.split(/[\n,]/).map((team) => team.trim()).filter(Boolean);
      const wanted = {
        teams: listed.length > 0 ? listed : null,
        action: does.value,
        message: message.value.trim() || null,
        context_mentions: mentions.value || null,
      };
      // Only the differences are sent, so that a colleague's change in the meantime stays.
      const differences = Object.entries(wanted).filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(policy[name]));
      await admin("PATCH", `detectors/${segment(id)}/policy`, Object.fromEntries(differences));
      return ["Saved the policy of ", theirs(id), "."];
    },
  });
}

function drawTeams() {
  const rows = state.teams.teams.map((team) =>
    row(
      element("b", {}, theirs(team.name)),
      number(team.detectors),
      MENTIONS[team.context_mentions] ?? SERVER_DEFAULT,
      action("Change", team.name, () => editTeam(team)),
    ),
  );
  const headings = ["Team", "Own detectors", "A mention in context", "Actions"];
  show(byId("team-list"), rows.length ? table(headings, rows) : empty("One policy holds for every team."));
}

function editTeam(known) {
  ask({
    title: known ? ["Choice of ", theirs(known.name)] : "Set a team's choice",
    text: "Context is a system prompt, a tool's result or retrieved text. A detector's own choice comes first.",
    fields: [
      !known && element("label", {}, "Team", element("input", { name: "team", required: "", autocomplete: "off", spellcheck: "false" })),
      choice("A mention in context", "mentions", known ? { "": SERVER_DEFAULT, ...MENTIONS } : MENTIONS, known?.context_mentions),
    ],
    verb: "Save",
    async run({ team, mentions }) {
      const name = known?.name ?? team.value.trim();
      if (mentions.value) await admin("PUT", `teams/${segment(name)}`, { context_mentions: mentions.value });
      else await admin("DELETE", `teams/${segment(name)}`);
      return ["Saved the choice of ", theirs(name), "."];
    },
  });
}

function choice(label, name, options, chosen) {
  const items = Object.entries(options).map(([value, text]) => element("option", { value, selected: value === chosen && "" }, text));
  return element("label", {}, label, element("select", { name }, items));
}
