// The address of each page. An address may be bookmarked or sent on, so it holds a subject's key and never an id or name.

import { SharedValue } from "./value.js";

export const pageLink = (page) => `#/${page}`;
export const subjectLink = (key) => `#/subjects/${encodeURIComponent(key)}`;

export const go = (link) => location.assign(link);

function read() {
  const [, page, part] = location.hash.match(/^#\/?([\w-]+)(?:\/([\w-]+))?/) ?? [];
  return { page, part };
}

export const route = new SharedValue(read());
addEventListener("hashchange", () => route.set(read()));
