// Calls to the server. URLs are relative to /console, so a proxy's prefix carries over.

const STORED = "lethegate-admin-key";
const READ_SECONDS = 30;
const FILE_SECONDS = 600;

export class ApiError extends Error {
  constructor(message, status, field) {
    super(message);
    Object.assign(this, { status, field });
  }
}

export const hasKey = () => sessionStorage.getItem(STORED) !== null;
export const forgetKey = () => sessionStorage.removeItem(STORED);

export function keepKey(key) {
  if (!/^[ -~]+$/.test(key)) throw new Error("The admin key should be one line of ASCII text.");
  sessionStorage.setItem(STORED, key);
}

export function segment(id) {
  // A browser resolves these as path segments even when they are escaped.
  if (id === "." || id === "..") throw new Error("A browser cannot send an id of dots. Choose another.");
  return encodeURIComponent(id);
}

// Leaves out what is empty, and repeats a name for each item of a list.
export function withQuery(path, parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((item) => [name, item]));
  return `${path}?${new URLSearchParams(pairs.filter(([, item]) => item != null && item !== ""))}`;
}

// `body` is a file, or a value to send as JSON. `isRead` marks a POST that changes nothing.
export async function admin(method, path, body, { isRead = method === "GET" } = {}) {
  const isFile = body instanceof Blob;
  const response = await send(`admin/v1/${path}`, {
    method,
    isRead,
    headers: {
      Authorization: `Bearer ${sessionStorage.getItem(STORED)}`,
      "Content-Type": isFile ? "application/octet-stream" : "application/json",
    },
    body: isFile ? body : JSON.stringify(body),
  });
  return response.status === 204 ? null : response.json();
}

export async function download(path, name) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(STORED)}` };
  const response = await send(`admin/v1/${path}`, { method: "GET", headers }, FILE_SECONDS);
  save(await response.blob(), name);
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function signInCall(method, path, body) {
  return (await send(`console/sign-in${path}`, { method, body: JSON.stringify(body) })).json();
}

export const metricsText = async () => (await send("metrics", { method: "GET" })).text();

async function send(url, { method, isRead = method === "GET", ...options }, seconds = READ_SECONDS) {
  const doubt = isRead ? "" : " The change may or may not have been made.";
  let response;
  try {
    const signal = isRead ? AbortSignal.timeout(seconds * 1000) : null;
    response = await fetch(url, { ...options, method, signal, cache: "no-store" });
  } catch {
    throw new ApiError(`The server cannot be reached.${doubt}`);
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({})); // a proxy's error page is not JSON
  if (error?.message) throw new ApiError(withoutPath(error), response.status, error.param);
  throw new ApiError(`The request failed with HTTP ${response.status}.${response.status >= 500 ? doubt : ""}`, response.status);
}

// A form puts the label of its own control in place of a field's path.
const withoutPath = ({ message, param }) => (message.startsWith(`${param}: `) ? message.slice(param.length + 2) : message);
