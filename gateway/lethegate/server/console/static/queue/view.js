// Which cases the queue shows, and in what order.

import { admin } from "../shared/api.js";
import { SharedValue } from "../shared/value.js";

export const PAGE_SIZE = 50;

// Each is a filter and the total that goes with it.
export const GROUPS = {
  all: { title: "All cases", total: ({ cases }) => cases },
  attention: { title: "Need attention", tone: "amber", filter: { needs_attention: true }, total: ({ need_attention }) => need_attention },
  exposed: byProtection("Exposed", "red", ["exposed", "shadow", "some_teams"]),
  name_only: byProtection("Name only", "amber", ["name_only"]),
  blocked: byProtection("Blocked", "blue", ["blocked"]),
  erased: byProtection("Erased", "teal", ["erased"]),
};

function byProtection(title, tone, protection) {
  return { title, tone, filter: { protection }, total: ({ by_protection }) => protection.reduce((sum, one) => sum + by_protection[one], 0) };
}

export const CONCERNS = {
  exposed: "Exposed unexpectedly",
  fit_failed: "Fit failed",
  overdue: "Overdue",
  due_soon: "Due soon",
  warning: "Has a warning",
  erasure_failed: "Erasure failed",
  erasure_waiting: "Erasure is waiting",
  name_only: "Name only",
  some_teams: "Some teams only",
  shadow: "In shadow",
};

// A leading minus sign is the descending order.
export const ORDERS = {
  attention: "Most pressing first",
  name: "Name, A to Z",
  "-name": "Name, Z to A",
  id: "Id, lowest first",
  "-id": "Id, highest first",
  protection: "Weakest protection first",
  "-protection": "Strongest protection first",
  due: "Earliest due date first",
  "-due": "Latest due date first",
  "-requests": "Most requests first",
  requests: "Fewest requests first",
  "-updated": "Last changed first",
};

const FIRST_VIEW = { group: "all", concern: "", search: "", order: "attention", offset: 0 };

// It outlasts a visit to a subject's page, and stays out of the address, as a search is for a name.
export const view = new SharedValue(FIRST_VIEW);
export const changeView = (change) => view.set({ ...view.value, offset: 0, ...change });
export const resetView = () => view.set(FIRST_VIEW);

export const filtersOf = ({ group, concern, search }) => ({ ...GROUPS[group].filter, concern: concern ? [concern] : [], search });

export function findCases({ order, offset, ...rest }, limit = PAGE_SIZE) {
  const query = { ...filtersOf(rest), sort: order.replace("-", ""), descending: order.startsWith("-"), offset, limit };
  return admin("POST", "cases/search", query, { isRead: true });
}
