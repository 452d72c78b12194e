// The console's pages, by their address and in the order of the menu.

import { ApprovalsPage } from "../approvals/page.js";
import { CheckpointsPage } from "../checkpoints/page.js";
import { DecisionsPage } from "../decisions/page.js";
import { AuditPage } from "../erasure/report.js";
import { ImportPage } from "../import/page.js";
import { KeysPage } from "../keys/page.js";
import { QueuePage } from "../queue/page.js";
import { ReplicasPage } from "../replicas/page.js";
import { canOperate, canRead, hasRole, me } from "../shared/session.js";
import { SubjectPage } from "../subject/page.js";
import { TeamsPage } from "../teams/page.js";
import { TrafficPage } from "../traffic/page.js";
import { TryPage } from "../try/page.js";
import { html } from "../vendor/preact.js";

// A page without a `group` is not in the menu, and marks the page that it lies `under`.
const PAGES = {
  queue: { title: "Queue", group: "Cases", View: QueuePage },
  import: { title: "Import tickets", under: "queue", View: ImportPage, isAllowed: canOperate },
  subjects: { title: "Subject", under: "queue", View: ({ part }) => html`<${SubjectPage} subjectKey=${part} />` },
  audits: { title: "Audit", under: "queue", View: AuditPage },
  try: { title: "Try a text", group: "Cases", View: TryPage, isAllowed: canRead },
  decisions: { title: "Decisions", group: "Cases", View: DecisionsPage },
  approvals: { title: "Approvals", group: "Cases", View: ApprovalsPage, isAllowed: () => me.second_person },
  checkpoints: { title: "Checkpoints", group: "Server", View: CheckpointsPage },
  traffic: { title: "Traffic", group: "Server", View: TrafficPage },
  replicas: { title: "Replicas", group: "Server", View: ReplicasPage },
  teams: { title: "Teams", group: "Access", View: TeamsPage },
  keys: { title: "Keys", group: "Access", View: KeysPage, isAllowed: () => hasRole("admin") },
};

export const allowedPages = () =>
  Object.entries(PAGES).map(([name, page]) => ({ name, ...page })).filter(({ isAllowed }) => isAllowed?.() ?? true);
