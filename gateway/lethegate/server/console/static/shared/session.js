// Who is signed in. Roles are read only so as not to offer what the server would refuse.

import { admin, forgetKey } from "./api.js";

// The reply of GET /me, which is loaded before any page is drawn.
export const me = {};

export const loadMe = async () => Object.assign(me, await admin("GET", "me"));

export const hasRole = (...roles) => roles.some((role) => me.roles.includes(role));
export const canOperate = () => hasRole("operator", "admin");
export const canRead = () => hasRole("operator", "approver", "admin");

export const KEY_WITHDRAWN = "The server no longer accepts that key or sign-in.";

// Loading the page afresh leaves no subject's name behind in it.
export function signOut(cause = "") {
  forgetKey();
  history.replaceState(cause, "", location.pathname + (cause && location.hash));
  location.reload();
}
