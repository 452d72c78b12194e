// Signs in and out, and starts the polls that the sections draw from.

import { admin, forgetKey, hasKey, keepKey } from "./api.js";
import "./checkpoints.js";
import "./decisions.js";
import "./detectors.js";
import { byId, onSubmit, show } from "./dom.js";
import "./replicas.js";
import { changes, state, statePoll } from "./state.js";
import { trafficPoll } from "./traffic.js";
import "./try.js";
import "./upload.js";

const signIn = byId("sign-in");

function reveal(signedIn) {
  signIn.hidden = signedIn;
  byId("console").hidden = byId("navigation").hidden = !signedIn;
  if (signedIn) {
    statePoll.now();
    trafficPoll.now();
  } else {
    signIn.elements.key.focus();
  }
}

// Loading the page afresh leaves no subject's name behind in it.
function signOut(cause = "") {
  forgetKey();
  history.replaceState(cause, "", location.pathname);
  location.reload();
}

onSubmit(signIn, async ({ key }) => {
  keepKey(key.value.trim());
  try {
    await admin("GET", "policy");
  } catch (error) {
    forgetKey();
    throw error.status === 401 ? new Error("That is not an admin key of this server.") : error;
  }
  signIn.reset();
  reveal(true);
});

byId("sign-out").addEventListener("click", () => signOut());

changes.addEventListener("loaded", () => show(byId("connection")));
changes.addEventListener("failed", ({ detail: error }) => {
  if (error.status === 401) return signOut("The server no longer accepts that key.");
  show(byId("connection"), error.message, state.policy ? " What is shown may be out of date." : "", " Trying again.");
});

show(signIn.querySelector("[role=alert]"), history.state || null);
history.replaceState("", "");
reveal(hasKey());
