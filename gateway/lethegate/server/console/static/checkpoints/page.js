import { Page } from "../shared/parts.js";
import { html } from "../vendor/preact.js";

export const CheckpointsPage = () => html`<${Page} title="Checkpoints" />`;
