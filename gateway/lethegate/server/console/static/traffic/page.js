// The tiles and live charts, from /metrics.

import { metricsText } from "../shared/api.js";
import { Loaded, useData } from "../shared/data.js";
import { Card, Page, theirs } from "../shared/parts.js";
import { useSubjectIds } from "../shared/subjects.js";
import { clipped, count, number, percent } from "../shared/wording.js";
import { html } from "../vendor/preact.js";
import { Chart } from "./chart.js";
import { Rates, Scrape } from "./counters.js";

const TONES = ["teal", "violet", "amber", "blue", "red"];
const OUTCOME_TONES = { answered: "teal", refused: "amber", error: "red", rejected: "violet", disconnected: "blue" };

const triggers = new Rates("lethegate_triggers_total", "detector", "mode");
const requests = new Rates("lethegate_requests_total", "outcome");

async function load() {
  const scrape = new Scrape(await metricsText());
  for (const rates of [triggers, requests]) rates.add(scrape, Date.now() / 1000);
  return scrape;
}

export function TrafficPage() {
  const metrics = useData("metrics", { load, seconds: 2 });
  const isFleet = useData("replicas").data?.replicas.length > 1;
  return html`
    <${Page} title="Traffic" hint=${isFleet ? "These figures are from whichever replica answers this page, not from all of them." : "Live figures of this server."}>
      <${Loaded} from=${metrics}>
        ${(scrape) => html`
          <dl class="tiles">${tiles(scrape)}</dl>
          <div class="pair">
            <${Card} title="Triggers per minute"><${TriggerChart} /><//>
            <${Card} title="Requests per minute">
              <${Chart} points=${requests.points} lines=${requestLines()} empty="No request has ended since you opened this page." />
            <//>
          </div>
        `}
      <//>
    <//>
  `;
}

function TriggerChart() {
  // In a fixed order, so that two lines do not trade colours when one overtakes the other.
  const groups = triggers.busiest().slice(0, TONES.length).sort();
  const ids = useSubjectIds(groups.map((group) => group.split(" ")[0]));
  const lines = groups.map((group, index) => {
    const [key, mode] = group.split(" ");
    const dashed = mode === "shadow";
    const label = html`<span>${theirs(clipped(ids.get(key) ?? key, 30))}${dashed && " (shadow)"}</span>`;
    return { group, label, tone: TONES[index], dashed };
  });
  const empty = "This chart begins when you open the page. The Queue has each subject's count since registration.";
  return html`<${Chart} points=${triggers.points} lines=${lines} empty=${empty} />`;
}

const requestLines = () => requests.busiest().sort().map((group) => ({ group, label: group, tone: OUTCOME_TONES[group] }));

function tiles(scrape) {
  const outcomes = scrape.by("lethegate_requests_total", "outcome");
  const refused = outcomes.get("refused") ?? 0;
  const judged = refused + (outcomes.get("answered") ?? 0);
  const inOutput = scrape.by("lethegate_refusals_total", "source").get("output") ?? 0;
  const errors = scrape.total("lethegate_gate_errors_total");
  const ready = scrape.total("lethegate_ready") === 1;
  return [
    tile("Gate", ready ? "Ready" : "Not ready", ready ? "The Queue says who is covered." : "No request is answered.", !ready),
    tile("Share refused", percent(judged ? refused / judged : null), `of ${count(judged, "request")} since start-up`),
    tile("Refusals", number(refused), `${number(refused - inOutput)} on the prompt, ${number(inOutput)} on the output`),
    tile("Gate errors", number(errors), "failed closed, unanswered", errors > 0),
  ];
}

const tile = (name, value, detail, isBad) =>
  html`<div class="card ${isBad ? "bad" : ""}"><dt>${name}</dt><dd><b>${value}</b> <small>${detail}</small></dd></div>`;
