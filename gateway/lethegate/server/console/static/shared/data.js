// Loads what a component shows, and keeps it fresh for as long as the component is on the page.

import { html, useEffect, useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { admin } from "./api.js";
import { Empty, Problem } from "./parts.js";
import { Poll } from "./poll.js";
import { KEY_WITHDRAWN, signOut } from "./session.js";
import { SharedValue } from "./value.js";

const USUAL_SECONDS = 5;
const polls = new Set();
const failures = new Map(); // of the polls whose earlier data is still shown

// Why something on the page may be out of date, if it may.
export const whyOutdated = new SharedValue();

function noteFailure(poll, message) {
  if (message) failures.set(poll, message);
  else failures.delete(poll);
  const [first] = failures.values();
  if (first !== whyOutdated.value) whyOutdated.set(first);
}

// Loads everything that is polled again, as after a change.
export const refresh = () => Promise.all([...polls].map((poll) => poll.now()));

// Nothing is polled while the tab is hidden.
document.addEventListener("visibilitychange", () => document.hidden || refresh());

// Refreshes when `state` changes from one known value to another, for parts that follow it and are polled less often.
export function useRefreshOnChange(state) {
  const last = useRef();
  useEffect(() => {
    if (last.current && state !== last.current) refresh();
    last.current = state;
  }, [state]);
}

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
    let data, isFresh;
    const settle = (error) => {
      if (error?.status === 401) return signOut(KEY_WITHDRAWN);
      if (wait.current === null) poll.stop();
      isFresh = !error;
      noteFailure(poll, data !== undefined && error?.message);
      setLoaded({ path, data, error });
    };
    const poll = new Poll(
      load,
      (fresh) => {
        data = fresh;
        settle();
      },
      settle,
      () => (!isFresh ? USUAL_SECONDS : typeof wait.current === "function" ? wait.current(data) : wait.current),
    );
    if (seconds !== null) polls.add(poll);
    poll.now();
    return () => {
      poll.stop();
      polls.delete(poll);
      noteFailure(poll, null);
    };
  }, [path]);
  if (loaded.path === path) return { data: loaded.data, error: loaded.error, isStale: false };
  return { data: keep ? loaded.data : undefined, isStale: true };
}

// Draws its child, a function of the data, once `from` has some. The frame says when that is out of date.
export function Loaded({ from: { data, error }, children: draw }) {
  const hasData = data !== undefined;
  return html`
    <${Problem}>${!hasData && error?.message}<//>
    ${hasData ? draw(data) : !error && html`<${Empty}>Loading…<//>`}
  `;
}
