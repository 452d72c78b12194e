// Signs in through the company's provider. The server makes the request and redeems its code, with PKCE.

import { keepKey, signInCall } from "../shared/api.js";

const ATTEMPT = "lethegate-sign-in";
const redirect_uri = location.origin + location.pathname;

export const isOffered = async () => (await signInCall("GET", "")).single_sign_on;

export async function leaveForProvider() {
  const { url, ...attempt } = await signInCall("POST", "/begin", { redirect_uri });
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ ...attempt, page: location.hash }));
  location.assign(url);
}

// Keeps the token if the provider has just sent the browser back, and throws if that went wrong.
export async function finishSignIn() {
  const reply = new URLSearchParams(location.search);
  if (!reply.has("code") && !reply.has("error")) return;
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT));
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState("", "", location.pathname);
  // Otherwise a link could sign its reader in as someone else.
  if (!attempt || reply.get("state") !== attempt.state) throw new Error("This sign-in was not started in this tab. Try again.");
  if (reply.has("error")) throw new Error(`The provider did not sign you in: ${reply.get("error_description") ?? reply.get("error")}`);
  const { verifier, nonce } = attempt;
  keepKey((await signInCall("POST", "/finish", { code: reply.get("code"), redirect_uri, verifier, nonce })).token);
  if (attempt.page) location.replace(attempt.page);
}
