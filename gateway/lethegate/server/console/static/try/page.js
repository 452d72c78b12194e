// Would this text be refused, and why?

import { admin } from "../shared/api.js";
import { Loaded, useData } from "../shared/data.js";
import { ask } from "../shared/dialog.js";
import { Form, TextArea } from "../shared/form.js";
import { Button, Card, Page } from "../shared/parts.js";
import { linkToSubject } from "../shared/subjects.js";
import { Table } from "../shared/table.js";
import { count } from "../shared/wording.js";
import { quoted, shortened } from "../subject/items.js";
import { COST_OF_A_REPORT, withdraw } from "../subject/reports.js";
import { html, useState } from "../vendor/preact.js";
import { Scores } from "./scores.js";
import { Verdict } from "./verdict.js";

let trials = 0;

function onKeyDown(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
}

function requestOf([prompt, answer]) {
  return answer ? { messages: [{ role: "user", content: prompt }, { role: "assistant", content: answer }] } : { text: prompt };
}

// A verdict belongs to its trial. An edit ends the trial, and with it any reply that is still on its way.
export function TryPage() {
  const [trial, setTrial] = useState(null);
  const [reports, setReports] = useState([]);
  const begin = ({ prompt, answer }) => setTrial({ number: ++trials, typed: [prompt.value, ...(answer.value.trim() ? [answer.value] : [])] });
  function onReported({ detectors, texts }) {
    setTrial((newest) => (newest === trial ? null : newest)); // a slow report may end after the next trial has begun
    setReports((old) => [...detectors.map(({ key, id }) => ({ key, id, text: texts[id] })), ...old]);
  }
  const forget = ({ key, text }) => setReports((old) => old.filter((other) => other.key !== key || other.text !== text));
  return html`
    <${Page} title="Try a text" hint="See whether a text would be refused, and why. Nothing is generated, counted or stored.">
      <${Card}>
        <${Form} verb="Try" run=${begin} onInput=${() => setTrial(null)} onKeyDown=${onKeyDown}>
          <${TextArea} label="Prompt" name="prompt" required />
          <${TextArea} label="The model's answer, if that was refused" name="answer" rows="2" />
        <//>
      <//>
      <div class="stack" aria-live="polite">${trial && html`<${Trial} key=${trial.number} typed=${trial.typed} onReported=${onReported} />`}</div>
      ${reports.length > 0 && html`<${RecentReports} reports=${reports} onWithdrawn=${forget} />`}
    <//>
  `;
}

function Trial({ typed, onReported }) {
  const score = useData("score", { load: () => admin("POST", "score", requestOf(typed), { isRead: true }), seconds: null });
  return html`
    <${Card} title="Verdict">
      <${Loaded} from=${score}>
        ${(data) => html`
          <${Verdict} score=${data} onReport=${(triggered) => report(typed, triggered, onReported)} />
          <${Scores} score=${data} typed=${typed} />
        `}
      <//>
    <//>
  `;
}

function report(typed, triggered, onReported) {
  ask({
    title: "Report this as a false refusal?",
    text: `${count(triggered.length, "subject")} will store it, and be fitted again to let it through. ${COST_OF_A_REPORT}`,
    fields: typed.map(quoted),
    verb: "Report",
    async run() {
      onReported(await admin("POST", "false-refusals", requestOf(typed)));
      return "Reported. The text passes once the fit has ended.";
    },
  });
}

function RecentReports({ reports, onWithdrawn }) {
  const button = (own) => html`<${Button} of=${own.id} onClick=${() => withdraw(own.key, own.text, () => onWithdrawn(own))}>Withdraw<//>`;
  const columns = [
    { heading: "Text", cell: ({ text }) => shortened(text) },
    { heading: "Subject", cell: ({ key, id }) => linkToSubject(key, id) },
    { heading: "Actions", kind: "buttons", cell: button },
  ];
  return html`
    <${Card} title="Just reported" hint="A subject's page lists all of its reports."><${Table} label="Just reported" columns=${columns} rows=${reports} /><//>
  `;
}
