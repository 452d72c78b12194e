// The parts of a subject's page that lead from the block to the evidence.

import { html } from "../vendor/preact.js";
import { AuditsPanel } from "./audits.js";
import { EvidencePanel } from "./evidence.js";
import { ErasurePanel } from "./job.js";

export const ErasurePanels = ({ subject }) => html`
  <${ErasurePanel} subject=${subject} />
  <${AuditsPanel} subject=${subject} />
  <${EvidencePanel} subject=${subject} />
`;
