// Calls `load` again and again while the tab is in view, and hands on each result or error.

const SHARE_OF_TIME = 0.2; // a slow server is asked less often

export class Poll {
  #round = 0;
  #timer;

  // `seconds` gives the wait before the next round.
  constructor(load, onResult, onError, seconds) {
    Object.assign(this, { load, onResult, onError, seconds });
  }

  // An earlier round still in flight is dropped: it may be older than a change just made.
  async now() {
    this.stop();
    const round = this.#round;
    const started = performance.now();
    const [outcome] = await Promise.allSettled([this.load()]);
    if (round !== this.#round) return;
    if (outcome.status === "fulfilled") this.onResult(outcome.value);
    else this.onError(outcome.reason);
    if (round === this.#round) this.#wait(Math.min((performance.now() - started) / SHARE_OF_TIME, 30_000));
  }

  stop() {
    this.#round += 1;
    clearTimeout(this.#timer);
  }

  #wait(least) {
    const next = () => (document.hidden ? this.#wait(0) : this.now());
    this.#timer = setTimeout(next, Math.max(least, this.seconds() * 1000));
  }
}
