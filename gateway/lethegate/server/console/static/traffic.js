// The tiles and live charts, from /metrics.

import { metricsText } from "./api.js";
import { drawChart } from "./chart.js";
import { Rates, Scrape } from "./counters.js";
import { byId, element, show, theirs } from "./dom.js";
import { Poll } from "./poll.js";
import { idsByKey } from "./state.js";
import { clipped, count, number, percent } from "./wording.js";

const TONES = ["teal", "violet", "amber", "blue", "red"];
const OUTCOME_TONES = { answered: "teal", refused: "amber", error: "red", rejected: "violet", disconnected: "blue" };

const triggers = new Rates("lethegate_triggers_total", "detector", "mode");
const requests = new Rates("lethegate_requests_total", "outcome");

export const trafficPoll = new Poll(metricsText, draw, failed, () => 2);

function draw(text) {
  const scrape = new Scrape(text);
  for (const rates of [triggers, requests]) rates.add(scrape, Date.now() / 1000);
  show(byId("traffic-problem"));
  show(byId("tiles"), tiles(scrape));
  drawChart(byId("trigger-chart"), triggers.points, triggerLines(), "No detector has triggered while you watched.");
  drawChart(byId("request-chart"), requests.points, requestLines(), "No request has ended while you watched.");
}

function failed(error) {
  show(byId("traffic-problem"), `The charts have stopped, as /metrics cannot be read. ${error.message}`);
}

function triggerLines() {
  const ids = idsByKey();
  // In a fixed order, so that two lines do not trade colours when one overtakes the other.
  return triggers.busiest().slice(0, TONES.length).sort().map((group, index) => {
    const [key, mode] = group.split(" ");
    const dashed = mode === "shadow";
    const label = element("span", {}, theirs(clipped(ids.get(key) ?? key, 30)), dashed && " (shadow)");
    return { group, label, tone: TONES[index], dashed };
  });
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
    tile("Gate", ready ? "Ready" : "Not ready", ready ? "every detector is enforced" : "requests get 503", !ready),
    tile("Share refused", percent(judged ? refused / judged : null), `of ${count(judged, "request")} since start-up`),
    tile("Refusals", number(refused), `${number(refused - inOutput)} on the prompt, ${number(inOutput)} on the output`),
    tile("Gate errors", number(errors), "failed closed, unanswered", errors > 0),
  ];
}

const tile = (name, value, detail, isBad) =>
  element(
    "div",
    { class: isBad ? "card bad" : "card" },
    element("dt", {}, name),
    element("dd", {}, element("b", {}, value), " ", element("small", {}, detail)),
  );
