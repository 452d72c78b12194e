// Loads what a component shows, and keeps it fresh for as long as the component is on the page.

import { html, useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { admin } from "./api.js";
import { Empty, Problem } from "./parts.js";
import { Poll } from "./poll.js";
import { KEY_WITHDRAWN, signOut } from "./session.js";

const USUAL_SECONDS = 5;
const polls = new Set();

// Loads everything that is polled again, as after a change.
export const refresh = () => Promise.all([...polls].map((poll) => poll.now()));

// Gives {data, error, isStale} for a GET of the admin API's `path`, or nothing while `path` is null.
// `seconds` is the wait between loads: a number, a function of the data, or null to load once.
// `load` replaces the GET, and `path` then only tells one question from another.
// With `keep`, the last path's data stays, marked stale, until the new one's has come.
export function useData(path, { seconds = USUAL_SECONDS, load = () => admin("GET", path), keep = false } = {}) {
  const [loaded, setLoaded] = useState({});
  const wait = useRef();
  wait.current = seconds;
  useLayoutEffect(() => {
    if (path == null) return;
    let data;
    const settle = (error) => {
      if (error?.status === 401) return signOut(KEY_WITHDRAWN);
      if (wait.current === null) poll.stop();
      setLoaded({ path, data, error });
    };
    const poll = new Poll(
      load,
      (fresh) => {
        data = fresh;
        settle();
      },
      settle,
      () => (typeof wait.current !== "function" ? wait.current : data === undefined ? USUAL_SECONDS : wait.current(data)),
    );
    if (seconds !== null) polls.add(poll);
    poll.now();
    return () => {
      poll.stop();
      polls.delete(poll);
    };
  }, [path]);
  if (loaded.path === path) return { data: loaded.data, error: loaded.error, isStale: false };
  return { data: keep ? loaded.data : undefined, isStale: true };
}

// Draws its child, a function of the data, once `from` has some, and says so when that may be out of date.
export function Loaded({ from: { data, error }, children: draw }) {
  const hasData = data !== undefined;
  return html`
    <${Problem}>${error && [error.message, hasData && " What is shown may be out of date."]}<//>
    ${hasData ? draw(data) : !error && html`<${Empty}>Loading…<//>`}
  `;
}
