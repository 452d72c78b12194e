// A line chart of rates over the last minutes, with the newest values in its legend.

import { number } from "../shared/wording.js";
import { html, useLayoutEffect, useRef, useState } from "../vendor/preact.js";

const HEIGHT = 180;
const MARGIN = { left: 44, right: 8, top: 8, bottom: 20 };
const GAP_SECONDS = 45; // nothing was read, as the page was hidden or the server away

// Each line is {group, label, tone, dashed}.
export function Chart({ points, lines, empty }) {
  const [container, [width, setWidth]] = [useRef(), useState(400)];
  useLayoutEffect(() => setWidth(container.current.clientWidth));
  const end = points.at(-1)?.time ?? 0;
  const minutes = [1, 2, 5].find((span) => end - (points[0]?.time ?? 0) <= span * 60) ?? 10;
  const rate = (point, line) => point.rates.get(line.group) ?? 0;
  const top = roundedUp(Math.max(1, ...lines.flatMap((line) => points.map((point) => rate(point, line)))));
  const x = (time) => width - MARGIN.right - ((end - time) / (minutes * 60)) * (width - MARGIN.left - MARGIN.right);
  const y = (value) => HEIGHT - MARGIN.bottom - (value / top) * (HEIGHT - MARGIN.top - MARGIN.bottom);
  const label = (left, down, anchor, text) => html`<text x=${left} y=${down} text-anchor=${anchor}>${text}</text>`;
  const look = (line) => `series ${line.tone}${line.dashed ? " dashed" : ""}`;

  const gridLine = (value) => html`
    <line class="grid" x1=${MARGIN.left} x2=${x(end)} y1=${y(value)} y2=${y(value)} />
    ${label(MARGIN.left - 8, y(value) + 4, "end", number(value))}
  `;
  const path = (line) => {
    const steps = points.map((point, index) => {
      const joined = index > 0 && point.time - points[index - 1].time < GAP_SECONDS;
      return `${joined ? "L" : "M"}${x(point.time).toFixed(1)} ${y(rate(point, line)).toFixed(1)}h0`;
    });
    return html`<path class=${look(line)} d=${steps.join("")} />`;
  };
  const legend = (line) => html`
    <li>
      <svg width="18" height="8" aria-hidden="true"><path class=${look(line)} d="M1 4h16" /></svg>
      ${line.label}<b>${number(Math.round(rate(points.at(-1), line) * 10) / 10)}</b>
    </li>
  `;
  return html`
    <div ref=${container}>
      <svg class="chart" viewBox="0 0 ${width} ${HEIGHT}" height=${HEIGHT} aria-hidden="true">
        ${[0, top / 2, top].map(gridLine)}
        ${label(MARGIN.left, HEIGHT - 3, "start", `${minutes} min ago`)}
        ${label(x(end), HEIGHT - 3, "end", "now")}
        ${lines.map(path)}
      </svg>
      <ul class="legend">${lines.length ? lines.map(legend) : html`<li class="hint">${empty}</li>`}</ul>
    </div>
  `;
}

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value) * power;
}
