// Calls to the server. URLs are relative to /console, so a proxy's prefix carries over.

const STORED = "lethegate-admin-key";
const READ_SECONDS = 30;
export const SLOW_SECONDS = 600; // for a change, a file, or the model's own words

class ApiError extends Error {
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

const authorization = () => ({ Authorization: `Bearer ${sessionStorage.getItem(STORED)}` });
const asJson = (response) => (response.status === 204 ? null : response.json());

// `body` is a file, or a value to send as JSON. In `options`, `isRead` marks a POST that changes nothing, and `seconds`
// is how long to wait.
export function admin(method, path, body, options) {
  const isFile = body instanceof Blob;
  const headers = { ...authorization(), "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  return send(`admin/v1/${path}`, asJson, { method, headers, body: isFile ? body : JSON.stringify(body), ...options });
}

export async function download(path, name) {
  save(await send(`admin/v1/${path}`, (response) => response.blob(), { headers: authorization(), seconds: SLOW_SECONDS }), name);
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const signInCall = (method, path, body) => send(`console/sign-in${path}`, asJson, { method, body: JSON.stringify(body) });

export const metricsText = () => send("metrics", (response) => response.text(), {});

async function send(url, read, { method = "GET", isRead = method === "GET", seconds = isRead ? READ_SECONDS : SLOW_SECONDS, ...options }) {
  const doubt = isRead ? "" : " The change may or may not have been made.";
  const signal = AbortSignal.timeout(seconds * 1000);
  let response;
  try {
    response = await fetch(url, { ...options, method, signal, cache: "no-store" });
    if (response.ok) return await read(response);
  } catch {
    const cause = signal.aborted ? "did not answer in time" : response ? "sent an answer that cannot be read" : "cannot be reached";
    throw new ApiError(`The server ${cause}.${doubt}`);
  }
  const { error } = await response.json().catch(() => ({})); // a proxy's error page is not JSON
  if (error?.message) throw new ApiError(withoutPath(error), response.status, error.param);
  throw new ApiError(`The request failed with HTTP ${response.status}.${response.status >= 500 ? doubt : ""}`, response.status);
}

// A form puts the label of its own control in place of a field's path.
const withoutPath = ({ message, param }) => (message.startsWith(`${param}: `) ? message.slice(param.length + 2) : message);
