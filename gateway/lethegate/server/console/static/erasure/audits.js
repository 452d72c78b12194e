// A subject's audits, each with a link to its report.

import { Loaded, useData, useRefreshOnChange } from "../shared/data.js";
import { Card } from "../shared/parts.js";
import { PagedTable } from "../shared/table.js";
import { moment } from "../shared/wording.js";
import { html } from "../vendor/preact.js";
import { auditLink, examined, verdictBadge } from "./report.js";

export function AuditsPanel({ subject: { key, standing } }) {
  useRefreshOnChange(JSON.stringify(standing)); // or an audit would still vouch after a rollback
  const columns = [
    { heading: "Report", cell: ({ sha256, created }) => html`<a href=${auditLink(key, sha256)}>Audit of ${moment(created)}</a>` },
    { heading: "Result", cell: verdictBadge },
    { heading: "Model", cell: examined },
  ];
  return html`
    <${Card} title="Audits">
      <${Loaded} from=${useData(`subjects/${key}/audits`, { seconds: 15 })}>
        ${({ audits }) => html`
          <${PagedTable} label="Audits" columns=${columns} rows=${audits} size=${5} keyOf=${({ sha256 }) => sha256} empty="No edit has been audited for this subject." />
        `}
      <//>
    <//>
  `;
}
