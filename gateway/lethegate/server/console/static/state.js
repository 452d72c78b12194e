// What the admin API last said, and who draws it.

import { admin } from "./api.js";
import { Poll } from "./poll.js";

const PARTS = ["detectors", "policy", "teams", "subjects", "checkpoints", "replicas"];

// Once loaded, it has `me`, each of PARTS and what the roles add: the body of that route.
export const state = {};
export const changes = new EventTarget();

export const hasRole = (...roles) => roles.some((role) => state.me?.roles.includes(role));

export const isSwapping = () => ["preparing", "rolling"].includes(state.checkpoints?.swap?.status);
const isBusy = () => isSwapping() || state.detectors?.detectors.some((detector) => detector.status === "fitting");

export const idsByKey = () => new Map(state.detectors?.detectors.map(({ key, id }) => [key, id]));

async function load() {
  state.me ??= await admin("GET", "me");
  const parts = [...PARTS, state.me.second_person && "approvals", hasRole("admin") && "keys"].filter(Boolean);
  return Promise.all(parts.map(async (part) => [part, await admin("GET", part)]));
}

export const statePoll = new Poll(
  load,
  (parts) => {
    Object.assign(state, Object.fromEntries(parts));
    changes.dispatchEvent(new Event("loaded"));
  },
  (error) => changes.dispatchEvent(new CustomEvent("failed", { detail: error })),
  () => (isBusy() ? 1 : 5),
);
