// Subjects, as other pages mention them.

import { html } from "../vendor/preact.js";
import { admin } from "./api.js";
import { useData } from "./data.js";
import { code, theirs } from "./parts.js";
import { subjectLink } from "./routes.js";
import { clipped } from "./wording.js";

export const casesByKey = async (keys) => (await admin("POST", "cases/search", { keys, limit: keys.length }, { isRead: true })).cases;

// A map from each of these keys to its subject's id, which lacks those that are deleted or not loaded yet.
export function useSubjectIds(keys) {
  const wanted = [...new Set(keys)].sort();
  const { data } = useData(wanted.join() || null, { load: () => casesByKey(wanted), seconds: null, keep: true });
  return new Map(data?.map(({ key, id }) => [key, id]));
}

export const linkToSubject = (key, id) => html`<a href=${subjectLink(key)}>${id ? theirs(clipped(id, 60)) : code(key)}</a>`;
export const linksToSubjects = (keys, ids) => keys.map((key, at) => [at > 0 && ", ", linkToSubject(key, ids.get(key))]);
