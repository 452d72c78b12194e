// What surrounds every page: the menu, the dialogs and the announcements.

import { Announcements } from "../shared/announce.js";
import { useData } from "../shared/data.js";
import { Dialogs } from "../shared/dialog.js";
import { badge, Page, Problem, theirs } from "../shared/parts.js";
import { pageLink, route } from "../shared/routes.js";
import { me, signOut } from "../shared/session.js";
import { html, useErrorBoundary, useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { Brand } from "./brand.js";
import { Doubts } from "./doubts.js";
import { allowedPages } from "./pages.js";

export function Frame() {
  const { page: name, part } = route.use();
  const pages = allowedPages();
  const page = pages.find((page) => page.name === name) ?? pages[0];
  const address = `${page.name}/${part}`;
  const main = useRef();
  const focusPage = () => main.current.focus({ preventScroll: true });
  useLayoutEffect(() => {
    document.title = `${page.title} · Lethegate`; // never a name, which the browser's history would keep
    scrollTo(0, 0);
    focusPage();
  }, [address]);
  return html`
    <div class="frame">
      <header class="side">
        <button type="button" class="skip" onClick=${focusPage}>Skip to the page</button>
        <${Brand} />
        <${Menu} key=${address} pages=${pages} current=${page.under ?? page.name} />
      </header>
      <main ref=${main} class="stack" tabindex="-1">
        <${Doubts} />
        <${Guarded} key=${address}><${page.View} part=${part} /><//>
      </main>
    </div>
    <${Dialogs} />
    <${Announcements} />
  `;
}

function Menu({ pages, current }) {
  const [isOpen, setOpen] = useState(false); // only a narrow screen folds it
  const { data } = useData(me.second_person ? "approvals" : null);
  const waiting = data?.approvals.filter(({ status }) => status === "waiting").length;
  const link = ({ name, title }) => html`
    <li>
      <a href=${pageLink(name)} aria-current=${name === current ? "page" : undefined}>
        ${title}${name === "approvals" && waiting > 0 && [" ", badge("amber", waiting)]}
      </a>
    </li>
  `;
  const groups = [...Map.groupBy(pages.filter(({ group }) => group), ({ group }) => group)];
  return html`
    <button type="button" class="menu" aria-expanded=${isOpen} onClick=${() => setOpen(!isOpen)}>Menu</button>
    <nav aria-label="Pages" class=${isOpen ? "open" : ""}>
      ${groups.map(([group, own]) => html`<div><p class="group">${group}</p><ul>${own.map(link)}</ul></div>`)}
      <div class="account">
        <p id="who" class="hint">${theirs(me.name)} · ${me.roles.join(", ")}</p>
        <button type="button" onClick=${() => signOut()}>Sign out</button>
      </div>
    </nav>
  `;
}

// A page that cannot be drawn must not go on showing its last state as the present one.
function Guarded({ children }) {
  const [error] = useErrorBoundary((error) => reportError(error));
  if (!error) return children;
  return html`<${Page} title="This page cannot be shown"><${Problem}>Reload it. The server may have been upgraded.<//><//>`;
}
