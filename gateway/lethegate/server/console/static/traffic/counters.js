// Reads /metrics, and turns its counters into rates.

const SAMPLE = /^(lethegate_\w+|process_start_time_seconds)(?:\{(.*)\})? (\S+)/gm;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;
const SMOOTHING_SECONDS = 20;
const HISTORY_SECONDS = 600;

export class Scrape {
  constructor(text) {
    this.samples = [...text.matchAll(SAMPLE)].map(([, name, labels = "", value]) => ({
      name,
      labels: Object.fromEntries([...labels.matchAll(LABEL)].map(([, label, text]) => [label, text])),
      value: Number(value),
    }));
  }

  // The metric's totals, by its values of the given labels with a space between them.
  by(name, ...labels) {
    const totals = new Map();
    for (const sample of this.samples.filter((sample) => sample.name === name)) {
      const group = labels.map((label) => sample.labels[label]).join(" ");
      totals.set(group, (totals.get(group) ?? 0) + sample.value);
    }
    return totals;
  }

  total(name) {
    return this.by(name).get("") ?? 0;
  }
}

// One counter's recent history, as `points` of a time in seconds and each group's rate per minute.
export class Rates {
  points = [];
  #readings = [];

  constructor(name, ...labels) {
    Object.assign(this, { name, labels });
  }

  add(scrape, time) {
    // After a restart, or behind a load balancer, the counts of two processes must not be subtracted.
    const process = scrape.total("process_start_time_seconds");
    const totals = scrape.by(this.name, ...this.labels);
    const own = this.#readings.filter((reading) => reading.process === process && reading.time < time);
    const before = own.find((reading) => time - reading.time <= SMOOTHING_SECONDS) ?? own.at(-1);
    if (before) {
      const rate = (group) => (60 * (totals.get(group) - (before.totals.get(group) ?? 0))) / (time - before.time);
      const rising = [...totals.keys()].filter((group) => rate(group) > 0);
      this.points.push({ time, rates: new Map(rising.map((group) => [group, rate(group)])) });
    }
    this.#readings = [...this.#readings.filter((r) => time - r.time <= 3 * SMOOTHING_SECONDS), { process, time, totals }];
    this.points = this.points.filter((point) => time - point.time <= HISTORY_SECONDS);
  }

  // The groups that rose at all, the busiest first.
  busiest() {
    const sums = new Map();
    for (const { rates } of this.points) for (const [group, rate] of rates) sums.set(group, (sums.get(group) ?? 0) + rate);
    return [...sums.keys()].sort((a, b) => sums.get(b) - sums.get(a));
  }
}
