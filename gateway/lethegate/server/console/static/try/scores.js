// The figures behind a verdict: each subject's score, and the tokens and latents that add to it.

import { Select } from "../shared/form.js";
import { code, Empty, Fold, theirs } from "../shared/parts.js";
import { Table } from "../shared/table.js";
import { clipped, fixed } from "../shared/wording.js";
import { html, useState } from "../vendor/preact.js";

const CLOSEST = 5;
const MOST_LATENTS = 5;

export function Scores({ score: { detectors, pieces, policy_version }, typed }) {
  const [rank, setRank] = useState(0);
  const shown = detectors.filter((detector, at) => at < CLOSEST || detector.triggered);
  const chosen = shown[rank];
  if (!chosen) return null;
  const options = shown.map((detector, at) => [String(at), `${clipped(detector.id, 30)}: ${figures(detector)}`]);
  const none = chosen.score === null ? "It has no fit in force, so only its listed names count." : "Nothing in this text adds to its score.";
  return html`
    <${Fold} summary="Scores and latents">
      <${Select}
        label="Subject" options=${options} hint="The closest to triggering, under policy ${policy_version}."
        onChange=${({ target }) => setRank(Number(target.value))}
      />
      <blockquote class="tokens">${highlighted(pieces, typed, chosen.tokens)}</blockquote>
      ${chosen.latents.length > 0
        ? html`<${Table} label="Latents" columns=${latentColumns(pieces)} rows=${chosen.latents.slice(0, MOST_LATENTS)} />`
        : html`<${Empty}>${none}<//>`}
    <//>
  `;
}

function figures({ score, threshold, term_matched }) {
  const head = score !== null && `${fixed(score)} ${score > threshold ? ">" : "≤"} ${fixed(threshold)}`;
  return [head, term_matched && "listed name"].filter(Boolean).join(" · ") || "no name matched";
}

// The whole prompt as the model sees it, with the chat template's own words dimmed.
function highlighted(pieces, typed, evidence) {
  const whole = pieces.join("");
  const ranges = typed.map((text) => [whole.lastIndexOf(text.trim()), text.trim().length]).filter(([start]) => start >= 0);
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
    if (!owed) return isTyped ? piece : html`<span>${piece}</span>`;
    const style = { "--strength": `${Math.round(15 + 60 * Math.min(1, owed / most))}%` };
    const mark = html`<mark title="adds ${fixed(owed)}" style=${style}>${piece}</mark>`;
    owed = 0;
    return mark;
  });
}

const latentColumns = (pieces) => [
  { heading: "Column", cell: ({ latent }) => (latent === null ? "fitted direction" : `latent ${latent}`) },
  { heading: "Token", cell: ({ position }) => code(theirs(pieces.slice(position).find(Boolean) ?? "")) },
  { heading: "Adds", kind: "number", cell: ({ contribution }) => `+${fixed(contribution)}` },
  { heading: "In harmless text, fires most on", cell: ({ snippets }) => html`<div class="snippets">${snippets.length ? snippets.filter(isLegible).map(snippet) : "nothing"}</div>` },
];

const isLegible = (text) => !text.includes("\ufffd"); // a snippet may be cut inside a character
const snippet = (text) => theirs(text.split(/[«»]/).map((part, index) => (index % 2 ? html`<b>${part}</b>` : part)));
