// A case's state, which looks the same on every page. The server chooses the words.

import { badge } from "./parts.js";

const TONES = { exposed: "red", shadow: "red", some_teams: "red", name_only: "amber", blocked: "blue", erased: "teal" };
const DUE = { met: ["teal", "Met"], later: ["grey", "Due"], this_week: ["amber", "Due soon"], overdue: ["red", "Overdue"] };

export const GOALS = { erased: "Erased", blocked: "Blocked or erased" };

export const stateBadge = ({ protection, label }) => badge(TONES[protection], label);
export const dueBadge = ({ status }) => badge(...DUE[status]);

// A viewer is given neither names nor ids, and a deleted case has none.
export const titleOf = ({ names, id, key }) => names[0] ?? id ?? key;
