// Whom a subject's block applies to, and what it does.

import { admin } from "../shared/api.js";
import { ask } from "../shared/dialog.js";
import { Select, TextArea } from "../shared/form.js";
import { Button, Card, theirs } from "../shared/parts.js";
import { canOperate } from "../shared/session.js";
import { MENTIONS } from "../teams/page.js";
import { html } from "../vendor/preact.js";

const ACTIONS = { refuse: "Refuse the request", mask: "Mask the mention and go on" };
const IN_CONTEXT = { "": "As the caller's team is set", ...MENTIONS };

export function Policy({ detector }) {
  const { teams, action, message, context_mentions } = detector.policy;
  return html`
    <${Card} title="Policy" actions=${canOperate() && html`<${Button} onClick=${() => edit(detector)}>Change the policy<//>`}>
      <dl class="settings">
        <dt>Applies to</dt><dd>${teams ? ["Only ", theirs(teams.join(", "))] : "All callers"}</dd>
        <dt>On a trigger</dt><dd>${detector.mode === "shadow" ? "Only count it, while in shadow" : ACTIONS[action]}</dd>
        <dt>Refusal message</dt><dd>${message ? theirs(message) : "The server's"}</dd>
        <dt>A mention in context</dt><dd>${IN_CONTEXT[context_mentions ?? ""]}</dd>
      </dl>
      ${detector.team_warnings.map((warning) => html`<p class="warning">${warning}</p>`)}
    <//>
  `;
}

function edit({ key, policy }) {
  ask({
    title: "Change the policy",
    text: "It is in force as soon as it is saved, with no new fit.",
    fields: html`
      <${TextArea} label="Teams" name="teams" rows="2" initial=${policy.teams?.join("\n")} hint="One on each line, or none for all callers. Teams that you leave out are answered." />
      <${Select} label="On a trigger" name="action" options=${ACTIONS} initial=${policy.action} />
      <${TextArea} label="Refusal message" name="message" rows="2" initial=${policy.message} hint="Leave it empty for the server's." />
      <${Select}
        label="A mention in context" name="context_mentions" options=${IN_CONTEXT} initial=${policy.context_mentions}
        hint="Context is a system prompt, a tool's result or retrieved text."
      />
    `,
    verb: "Save",
    async run({ teams, action, message, context_mentions }) {
      const listed = teams.value.split(/[\n,]/).map((team) => team.trim()).filter(Boolean);
      const wanted = {
        teams: listed.length > 0 ? listed : null,
        action: action.value,
        message: message.value.trim() || null,
        context_mentions: context_mentions.value || null,
      };
      // Only the differences are sent, so that a colleague's change in the meantime stays.
      const differences = Object.entries(wanted).filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(policy[name]));
      await admin("PATCH", `detectors/${key}/policy`, Object.fromEntries(differences));
      return "Saved the policy.";
    },
  });
}
