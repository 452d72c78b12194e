// Shows the sign-in, and then the frame with its pages.

import { Frame } from "./frame/frame.js";
import { resume, SignIn } from "./frame/sign-in.js";
import { html, render } from "./vendor/preact.js";

const root = document.getElementById("console");
const enter = () => render(html`<${Frame} />`, root);

const { signedIn, problem } = await resume();
if (signedIn) enter();
else render(html`<${SignIn} problem=${problem} onSignedIn=${enter} />`, root);
