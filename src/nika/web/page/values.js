// Renders values from the API as text, diffs or tables, with dialogs that show a long one in full.
//
// A source says where the whole value is: {runId, title, query}, where `query` is that of `GET /api/runs/ID/text`.

import { buildRunPath, downloadFile, getJson } from "./api.js";
import { renderButton, renderLinkButton, renderPageButtons } from "./components.js";
import { renderTextWithDiff } from "./diff.js";
import { h } from "./dom.js";
import { formatCount, formatNumber, joinDetails } from "./formatting.js";
import { openViewerDialog } from "./forms.js";
import { renderRecordTable } from "./record_table.js";

const CHARACTERS_PER_PAGE = 100_000;
const ROWS_PER_PAGE = 100;
const MAX_SHORT_CHARACTERS = 500;
const MAX_SHORT_LINES = 10;

const renderText = ({ text, json }) => h("pre.value", { class: json ? "json" : null, tabindex: 0 }, text ? renderTextWithDiff(text) : h("i.muted", null, "empty"));

const isLong = ({ text, whole }) => !whole || text.length > MAX_SHORT_CHARACTERS || text.split("\n").length > MAX_SHORT_LINES;

/** Renders the page of a text that begins at the character `offset`. `onSelect` gets the offset of another page. */
export function renderTextPage({ text, json }, offset, onSelect) {
  const page = h("div", { key: `text ${offset}` }, renderText({ text: text.slice(offset, offset + CHARACTERS_PER_PAGE), json }));
  return [page, renderPageButtons("characters", offset, CHARACTERS_PER_PAGE, text.length, onSelect)];
}

/** Only an output can be downloaded. */
function renderDownloadButton({ runId, title, query }) {
  return !query.frame && !query.inputs && renderButton("Download", () => downloadFile(buildRunPath(runId, "output"), query, `${title}.json`));
}

export function openTextDialog(source) {
  let excerpt;
  openViewerDialog(source.title, renderDownloadButton(source), async (offset, onSelect) => {
    excerpt ??= await getJson(buildRunPath(source.runId, "text"), source.query);
    return renderTextPage(excerpt, offset, onSelect);
  });
}

function renderTablePage(label, { columns, rows }, offset) {
  return renderRecordTable(label, ["#", ...columns], rows.map((cells, index) => [formatNumber(offset + index), ...cells]));
}

const formatOmittedColumns = ({ omitted_columns: count }) => count > 0 && `${formatCount(count, "more column")} in the JSON`;

function openTableDialog(source, name) {
  const title = joinDetails(source.title, name);
  openViewerDialog(title, renderDownloadButton(source), async (offset, onSelect) => {
    const table = await getJson(buildRunPath(source.runId, "table"), { ...source.query, name, offset, limit: ROWS_PER_PAGE });
    return [
      h("div", { key: `rows ${offset}` }, renderTablePage(title, table, offset)),
      h("p.muted.small", null, formatOmittedColumns(table)),
      renderPageButtons("rows", offset, ROWS_PER_PAGE, table.total, onSelect),
    ];
  });
}

function renderInlineTable(table, source) {
  const caption = joinDetails(table.name, formatCount(table.total, "record"), formatOmittedColumns(table));
  const openButton = renderLinkButton("Open the table", () => openTableDialog(source, table.name));
  return [h("p.row.space-between.small", null, h("span.muted", null, caption), openButton), renderTablePage(table.name || source.title, table, 0)];
}

/** Renders an excerpt from the API, and each of its `tables`. With a `source`, a long one can be opened in full. */
export function renderExcerpt(excerpt, source) {
  const openButton = source && isLong(excerpt) && renderLinkButton("Show all", () => openTextDialog(source));
  const footer = (openButton || !excerpt.whole) && h("p.muted.small", null, !excerpt.whole && "Only a part is shown. ", openButton);
  const text = [renderText(excerpt), footer];
  if (!excerpt.tables) return text;
  const isOneList = excerpt.text.startsWith("[");
  return [excerpt.tables.map((table) => renderInlineTable(table, source)), isOneList ? h("details", null, h("summary", null, "As JSON"), text) : text];
}

/** Renders a question's message. A long one scrolls, so that its answer buttons stay near its heading. */
export function renderQuestionMessage(message) {
  const lineCount = message.trimEnd().split("\n").length;
  const isScrollable = isLong({ text: message, whole: true });
  return [
    h("p.message", { class: isScrollable ? "long" : null, tabindex: isScrollable ? 0 : null }, renderTextWithDiff(message)),
    lineCount > MAX_SHORT_LINES && h("p.muted.small", null, `The message has ${formatCount(lineCount, "line")}.`),
  ];
}

/** Renders the value of the item that a task, a question or a wait is about, if it is about one. */
export const renderItemValue = (value) => value !== null && value !== undefined && h("span.item-value", { title: value }, value || h("i.muted", null, "empty"));
