import { Page } from "../shared/parts.js";
import { html } from "../vendor/preact.js";

export const QueuePage = () => html`<${Page} title="Queue" />`;
