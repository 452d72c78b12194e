// Signs in and out, and starts the polls that the sections draw from.

import { admin, forgetKey, hasKey, keepKey } from "./api.js";
import "./approvals.js";
import "./checkpoints.js";
import "./decisions.js";
import "./detectors.js";
import { byId, onSubmit, show, theirs } from "./dom.js";
import "./keys.js";
import "./replicas.js";
import { finishSignIn, isOffered, leaveForProvider } from "./sign-in.js";
import { changes, hasRole, state, statePoll } from "./state.js";
import { trafficPoll } from "./traffic.js";
import "./try.js";
import "./upload.js";

const signIn = byId("sign-in");
const showProblem = (message) => show(signIn.querySelector("[role=alert]"), message);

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

byId("single-sign-on").addEventListener("click", () => leaveForProvider().catch((error) => showProblem(error.message)));

changes.addEventListener("loaded", () => {
  show(byId("connection"));
  show(byId("who"), theirs(state.me.name), ` · ${state.me.roles.join(", ")}`);
  // Only so as not to offer what the server would refuse.
  document.body.classList.toggle("cannot-operate", !hasRole("operator", "admin"));
  document.body.classList.toggle("cannot-read", !hasRole("operator", "approver", "admin"));
});
changes.addEventListener("failed", ({ detail: error }) => {
  if (error.status === 401) return signOut("The server no longer accepts that key or sign-in.");
  show(byId("connection"), error.message, state.policy ? " What is shown may be out of date." : "", " Trying again.");
});

showProblem(history.state || null);
history.replaceState("", "");
await finishSignIn().catch((error) => showProblem(error.message));
reveal(hasKey());
byId("single-sign-on").hidden = hasKey() || !(await isOffered().catch(() => false));
