// Subjects, as other pages mention them.

import { html } from "../vendor/preact.js";
import { admin } from "./api.js";
import { useData } from "./data.js";
import { code, theirs } from "./parts.js";
import { subjectLink } from "./routes.js";
import { clipped } from "./wording.js";

// A map from each of these keys to its subject's id, which lacks those that are deleted or not loaded yet.
export function useSubjectIds(keys) {
  const wanted = [...new Set(keys)].sort();
  const load = () => admin("POST", "cases/search", { keys: wanted, limit: wanted.length }, { isRead: true });
  const { data } = useData(wanted.join() || null, { load, seconds: null, keep: true });
  return new Map(data?.cases.map(({ key, id }) => [key, id]));
}

export const linkToSubject = (key, id) => html`<a href=${subjectLink(key)}>${id ? theirs(clipped(id, 60)) : code(key)}</a>`;
