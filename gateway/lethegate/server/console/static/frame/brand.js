import { html } from "../vendor/preact.js";

export const Brand = () => html`<p class="brand"><img src="console/icon.svg" alt="" width="26" height="26" />Lethegate</p>`;
