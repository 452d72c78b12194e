// Dialogs that make a change. Each is a component of its own, so a late reply can reach no other.

import { createContext, html, useContext, useEffect, useId, useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { announce, announceProblem } from "./announce.js";
import { refresh } from "./data.js";
import { useSubmit } from "./form.js";
import { Problem } from "./parts.js";
import { route } from "./routes.js";
import { SharedValue } from "./value.js";

const SLOW_SECONDS = 4;
const opened = new SharedValue([]);
const Remove = createContext();
let dialogs = 0;

// `content` is a <Dialog>, or a component that draws one. It lives apart from the page, which may be drawn again.
export function openDialog(content) {
  opened.set([...opened.value, { number: ++dialogs, content }]);
}

// For a dialog that needs no state of its own. It takes the properties of <Dialog>, with `fields` for its children.
export const ask = ({ fields, ...rest }) => openDialog(html`<${Dialog} ...${rest}>${fields}<//>`);

export function Dialogs() {
  const place = route.use();
  useLayoutEffect(() => opened.set([]), [place]); // the browser's Back button leaves no dialog over another page
  return opened.use().map((own) => {
    const remove = () => opened.set(opened.value.filter((other) => other !== own));
    return html`<${Remove.Provider} key=${own.number} value=${remove}>${own.content}<//>`;
  });
}

// `run` takes the form's elements, makes the change, and returns what to announce. If it throws, the dialog stays open
// with the reason. Without `run`, the dialog only shows something. `ready` false holds back the button named `verb`.
// `onDone` follows a change unless the user has moved on, so it is the place for leaving the page.
export function Dialog({ title, text, verb, run, onDone, dangerous = false, ready = true, wide = false, children }) {
  const [dialog, titleId, remove] = [useRef(), useId(), useContext(Remove)];
  const close = () => dialog.current?.close();
  const { onSubmit, isBusy, problem } = useSubmit(async (elements) => {
    if (!run || !ready) return;
    try {
      const done = await run(elements);
      if (dialog.current?.open) onDone?.();
      close();
      if (done) announce(done);
    } catch (error) {
      if (!dialog.current?.open) announceProblem([title, " — ", error.message]);
      throw error;
    } finally {
      refresh();
    }
  });
  const isSlow = useIsSlow(isBusy);
  const [typed, setTyped] = useState("nothing"); // then "something", then "warned"
  useLayoutEffect(() => dialog.current.showModal(), []);

  // A change that has been sent cannot be called back, so nothing may look as if it cancelled one.
  function onKeyDown(event) {
    if (event.key !== "Escape" || !(isBusy || typed === "something")) return;
    event.preventDefault();
    if (!isBusy) setTyped("warned");
  }

  return html`
    <dialog
      ref=${dialog} class=${wide ? "wide" : ""} aria-labelledby=${titleId} closedby=${isBusy ? "none" : "closerequest"}
      onClose=${remove} onCancel=${(event) => isBusy && event.preventDefault()} onKeyDown=${onKeyDown}
    >
      <form class="stack" aria-busy=${isBusy} onSubmit=${onSubmit} onInput=${() => setTyped("something")}>
        <h2 id=${titleId}>${title}</h2>
        ${text && html`<p>${text}</p>`}
        ${children}
        <${Problem}>${problem}<//>
        <p class="hint" aria-live="polite">
          ${isBusy ? "This has been sent, and can no longer be cancelled." : typed === "warned" && "Press Escape again to discard what you entered."}
        </p>
        <footer class="actions">
          ${isSlow && html`<button type="button" class="aside" onClick=${close}>Let it finish in the background</button>`}
          <button type="button" disabled=${isBusy} onClick=${close}>${run ? "Cancel" : "Close"}</button>
          ${run && html`<button class=${dangerous ? "danger" : "primary"} disabled=${!ready}>${verb}</button>`}
        </footer>
      </form>
    </dialog>
  `;
}

function useIsSlow(isBusy) {
  const [isSlow, setSlow] = useState(false);
  useEffect(() => {
    setSlow(false);
    const timer = isBusy && setTimeout(() => setSlow(true), SLOW_SECONDS * 1000);
    return () => clearTimeout(timer);
  }, [isBusy]);
  return isBusy && isSlow;
}
