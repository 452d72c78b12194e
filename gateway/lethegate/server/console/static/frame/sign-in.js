// The sign-in, with a key or through the company's provider.

import { forgetKey, hasKey, keepKey } from "../shared/api.js";
import { useData } from "../shared/data.js";
import { Field, Form } from "../shared/form.js";
import { Problem } from "../shared/parts.js";
import { KEY_WITHDRAWN, loadMe } from "../shared/session.js";
import { html, useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { Brand } from "./brand.js";
import { finishSignIn, isOffered, leaveForProvider } from "./single-sign-on.js";

// Goes on with this tab's sign-in, if it has one that the server accepts.
export async function resume() {
  const cause = history.state || null;
  history.replaceState("", "");
  try {
    await finishSignIn();
    if (hasKey()) await loadMe();
    return { signedIn: hasKey(), problem: cause };
  } catch (error) {
    const isWithdrawn = error.status === 401 && hasKey();
    if (isWithdrawn) forgetKey();
    return { problem: isWithdrawn ? KEY_WITHDRAWN : error.message };
  }
}

export function SignIn({ problem, onSignedIn }) {
  const { data: hasProvider } = useData("sign-in", { load: isOffered, seconds: null });
  const [providerProblem, setProviderProblem] = useState();
  const page = useRef();
  useLayoutEffect(() => page.current.querySelector("input").focus(), []);

  async function useKey({ key }) {
    keepKey(key.value.trim());
    try {
      await loadMe();
    } catch (error) {
      forgetKey();
      throw error.status === 401 ? new Error("That is not an admin key of this server.") : error;
    }
    onSignedIn();
  }

  const leave = () => leaveForProvider().catch((error) => setProviderProblem(error.message));
  return html`
    <main ref=${page} class="sign-in card stack">
      <${Brand} />
      <h1>Sign in</h1>
      ${hasProvider && html`<button type="button" onClick=${leave}>Sign in with your company account</button>`}
      <${Problem}>${providerProblem}<//>
      <${Form} run=${useKey} verb="Sign in" problem=${problem}>
        <${Field}
          label="Admin key" name="key" type="password" autocomplete="current-password" required
          hint="Whoever runs this server can give you one. It is kept until you close this tab."
        />
      <//>
    </main>
  `;
}
