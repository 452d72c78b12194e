import { Page } from "../shared/parts.js";
import { html } from "../vendor/preact.js";

export const SubjectPage = ({ subjectKey }) => html`<${Page} title="Subject" />`;
