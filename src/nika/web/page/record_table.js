// Renders a list of records as a table.

import { renderTable } from "./components.js";
import { h } from "./dom.js";

/** `columns` are names, and each of `rows` is a list of texts. The table scrolls within its parent. */
export function renderRecordTable(label, columns, rows) {
  const renderRow = (cells) => h("tr", null, cells.map((text) => h("td", null, h("div", null, text))));
  const table = renderTable(columns.map((name) => [name]), rows.map(renderRow));
  return h("div.record-table", { role: "region", "aria-label": label, tabindex: 0 }, table);
}
