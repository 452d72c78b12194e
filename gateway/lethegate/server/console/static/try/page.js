import { Page } from "../shared/parts.js";
import { html } from "../vendor/preact.js";

export const TryPage = () => html`<${Page} title="Try a text" />`;
