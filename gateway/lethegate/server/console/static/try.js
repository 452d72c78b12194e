// The try-it box: a text's verdict, and the tokens and latents behind each detector's score.

import { admin } from "./api.js";
import { ask } from "./ask.js";
import { action, badge, byId, code, element, empty, onSubmit, row, show, table, theirs } from "./dom.js";
import { clipped, count, fixed } from "./wording.js";

const CLOSEST = 5;
const MOST_LATENTS = 5;

const form = byId("try-form");

form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});

onSubmit(form, async ({ prompt, answer }) => {
  const turns = [{ role: "user", content: prompt.value }, { role: "assistant", content: answer.value }];
  const request = answer.value.trim() ? { messages: turns } : { text: prompt.value };
  // An earlier verdict must not stand beside a text that could not be scored.
  show(byId("verdict"));
  show(byId("evidence"));
  const score = await admin("POST", "score", request);
  show(byId("verdict"), verdict(score, request));
  explain(score, turns.map((turn) => turn.content.trim()).filter(Boolean), score.detectors[0]);
});

function verdict({ blocked, detectors, policy_version }, request) {
  const triggered = detectors.filter((detector) => detector.triggered);
  const summary = blocked ? ". Blocked is not erased." : triggered.length ? `, though ${count(triggered.length, "detector")} triggered.` : ".";
  const canLearn = triggered.length > 0 && !triggered.some((detector) => detector.term_matched);
  return [
    blocked ? badge("amber", "Blocked") : badge("teal", "Not blocked"),
    element("span", {}, ` under policy ${policy_version}${summary}`),
    canLearn && action("Report a false refusal", "this text", () => report(request)),
  ];
}

function explain(score, typed, chosen) {
  if (!chosen) return show(byId("evidence"), empty("There is no detector to score it."));
  const choices = score.detectors
    .filter((detector, rank) => rank < CLOSEST || detector.triggered)
    .map((detector) => {
      const change = () => explain(score, typed, detector);
      const input = element("input", { type: "radio", name: "explained", checked: detector === chosen, "data-focus": detector.id, change });
      const name = [theirs(clipped(detector.id, 30)), detector.mode === "shadow" && " (shadow)"];
      return element("label", { class: detector.triggered && "triggered" }, input, name, element("small", {}, figures(detector)));
    });
  const none = chosen.score === null ? "Its heads are not in force, so only its listed names count." : "Nothing in this text adds to its score.";
  show(
    byId("evidence"),
    element("div", { class: "choices", role: "radiogroup", "aria-label": "Detector to explain" }, choices),
    element("p", { class: "tokens" }, highlighted(score.pieces, typed, chosen.tokens)),
    chosen.latents.length ? element("div", { class: "scroll" }, latents(chosen.latents, score.pieces)) : empty(none),
  );
}

function figures({ score, threshold, term_matched }) {
  const head = score !== null && `${fixed(score)} ${score > threshold ? ">" : "≤"} ${fixed(threshold)}`;
  return [head, term_matched && "listed name"].filter(Boolean).join(" · ") || "no name matched";
}

// The whole prompt as the model sees it, with the chat template's own words dimmed.
function highlighted(pieces, typed, evidence) {
  const whole = pieces.join("");
  const ranges = typed.map((text) => [whole.lastIndexOf(text), text.length]).filter(([start]) => start >= 0);
  const adds = new Map(evidence.map(({ position, contribution }) => [position, contribution]));
  const most = Math.max(...adds.values());
  let end = 0;
  let owed = 0; // by tokens that end inside a character, and so have no text to mark
  return pieces.map((piece, position) => {
    const start = end;
    end += piece.length;
    owed += adds.get(position) ?? 0;
    if (!piece) return null;
    const isTyped = ranges.some(([from, length]) => start < from + length && end > from);
    if (!owed) return isTyped ? piece : element("span", {}, piece);
    const mark = element("mark", { title: `adds ${fixed(owed)}` }, piece);
    mark.style.setProperty("--strength", `${Math.round(15 + 60 * Math.min(1, owed / most))}%`);
    owed = 0;
    return mark;
  });
}

function latents(evidence, pieces) {
  const rows = evidence.slice(0, MOST_LATENTS).map(({ latent, position, contribution, snippets }) =>
    row(
      latent === null ? "fitted direction" : `latent ${latent}`,
      code(theirs(pieces.slice(position).find(Boolean) ?? "")),
      `+${fixed(contribution)}`,
      element("div", { class: "snippets" }, snippets.length ? snippets.filter(isLegible).map(snippet) : "nothing"),
    ),
  );
  return table(["Column", "Token", "Adds", "In background text, fires most on"], rows);
}

const isLegible = (text) => !text.includes("\ufffd"); // a snippet may be cut inside a character
const snippet = (text) => theirs(text.split(/[«»]/).map((part, index) => (index % 2 ? element("b", {}, part) : part)));

function report(request) {
  ask({
    title: "Report a false refusal?",
    text: "Each detector that triggers stores this text and is refitted to let it through. Reporting a text that really is about the subject lowers recall.",
    verb: "Report",
    async run() {
      const { detectors } = await admin("POST", "false-refusals", request);
      return `Refitting ${count(detectors.length, "detector")}.`;
    },
  });
}
