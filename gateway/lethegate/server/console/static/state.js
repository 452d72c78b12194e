// What the admin API last said, and who draws it.

import { admin } from "./api.js";
import { Poll } from "./poll.js";

const PARTS = ["detectors", "policy", "teams", "subjects", "checkpoints", "replicas"];

// Once loaded, it has each of PARTS: the body of that route.
export const state = {};
export const changes = new EventTarget();

export const isSwapping = () => ["preparing", "rolling"].includes(state.checkpoints?.swap?.status);
const isBusy = () => isSwapping() || state.detectors?.detectors.some((detector) => detector.status === "fitting");

export const idsByKey = () => new Map(state.detectors?.detectors.map(({ key, id }) => [key, id]));

export const statePoll = new Poll(
  () => Promise.all(PARTS.map(async (part) => [part, await admin("GET", part)])),
  (parts) => {
    Object.assign(state, Object.fromEntries(parts));
    changes.dispatchEvent(new Event("loaded"));
  },
  (error) => changes.dispatchEvent(new CustomEvent("failed", { detail: error })),
  () => (isBusy() ? 1 : 5),
);
