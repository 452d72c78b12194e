// The queue of cases.

import { Loaded, useData } from "../shared/data.js";
import { openDialog } from "../shared/dialog.js";
import { Field, Select } from "../shared/form.js";
import { Button, Card, Page } from "../shared/parts.js";
import { go, pageLink } from "../shared/routes.js";
import { canOperate, canRead } from "../shared/session.js";
import { Pager, Table } from "../shared/table.js";
import { useSettled } from "../shared/typing.js";
import { number } from "../shared/wording.js";
import { html } from "../vendor/preact.js";
import { AddSubject } from "./add-subject.js";
import { caseColumns } from "./columns.js";
import { Coverage } from "./coverage.js";
import { selectColumn, SelectionBar, useSelection } from "./selection.js";
import { changeView, CONCERNS, filtersOf, findCases, GROUPS, ORDERS, PAGE_SIZE, resetView, view } from "./view.js";

export function QueuePage() {
  const chosen = view.use();
  const asked = { ...chosen, search: useSettled(chosen.search) };
  const found = useData(JSON.stringify(asked), { load: () => findCases(asked), seconds: ({ totals }) => (totals.fitting ? 2 : 5), keep: true });
  const isStale = found.isStale || asked.search !== chosen.search;
  const selection = useSelection(JSON.stringify(filtersOf(chosen)));
  const actions = canOperate() && html`
    <${Button} onClick=${() => openDialog(html`<${AddSubject} />`)}>Add a subject<//>
    <${Button} kind="primary" onClick=${() => go(pageLink("import"))}>Import tickets<//>
  `;
  const totals = found.data?.totals;
  return html`
    <${Page} title="Queue" hint="Blocked is not erased. A block refuses requests, and the model still holds what it learned." actions=${actions}>
      ${totals && html`<${Coverage} totals=${totals} /><${Totals} totals=${totals} chosen=${chosen.group} />`}
      <${Card}>
        <${Filters} chosen=${chosen} totals=${totals} />
        <${Loaded} from=${found}>${(page) => html`<${Cases} page=${page} asked=${asked} selection=${selection} isStale=${isStale} />`}<//>
      <//>
    <//>
  `;
}

function Totals({ totals, chosen }) {
  const tile = ([group, { title, tone, total }]) => html`
    <button type="button" class=${total(totals) > 0 ? tone : ""} aria-pressed=${group === chosen} onClick=${() => changeView({ group })}>
      <span>${title}</span> <b>${number(total(totals))}</b>
    </button>
  `;
  return html`<div class="totals" role="group" aria-label="Show">${Object.entries(GROUPS).map(tile)}</div>`;
}

function Filters({ chosen, totals }) {
  const bound = (name) => ({ value: chosen[name], onInput: ({ target }) => changeView({ [name]: target.value }) });
  const concerns = Object.entries(CONCERNS).map(([concern, text]) => [concern, `${text} (${number(totals?.by_concern[concern] ?? 0)})`]);
  return html`
    <div class="filters" role="search">
      <${Field} label="Search" type="search" maxlength="200" placeholder=${canRead() ? "A name or an id" : "A key"} ...${bound("search")} />
      <${Select} label="Reason for attention" options=${[["", "Any"], ...concerns]} ...${bound("concern")} />
      <${Select} label="Order" options=${ORDERS} ...${bound("order")} />
    </div>
  `;
}

function Cases({ page: { cases, matching, offset, totals }, asked, selection, isStale }) {
  const columns = [...(canOperate() ? [selectColumn(selection, isStale)] : []), ...caseColumns(asked.order)];
  const empty = totals.cases
    ? html`No case matches. <${Button} kind="link" onClick=${resetView}>Show all cases<//>`
    : `No cases yet.${canOperate() ? " Begin with Import tickets or Add a subject." : ""}`;
  function move(to) {
    changeView({ offset: to });
    scrollTo(0, 0);
  }
  return html`
    <div class="cases stack" aria-busy=${isStale}>
      ${matching > 0 && html`<${SelectionBar} selection=${selection} shown=${cases} matching=${matching} asked=${asked} isStale=${isStale} />`}
      <${Table} label="Cases" columns=${columns} rows=${cases} keyOf=${({ key }) => key} empty=${empty} />
      <${Pager} label="cases" offset=${offset} size=${PAGE_SIZE} total=${matching} onMove=${move} />
    </div>
  `;
}
