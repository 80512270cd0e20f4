// The components that all views share.

import { h, svg } from "./dom.js";
import { formatNumber, formatState } from "./formatting.js";
import { renderMessage } from "./messages.js";
import { updateParams } from "./router.js";

// Each state has a shape, so that colour is not the only cue.
const ICON_PATHS = {
  success: "M4.8 8.3l2.2 2.2 4.2-4.6",
  failure: "M5.6 5.6l4.8 4.8m0-4.8l-4.8 4.8",
  waiting: "M6.4 5.4v5.2m3.2-5.2v5.2",
  paused: "M6.4 5.4v5.2m3.2-5.2v5.2",
  skipped: "M5 8h6M8.6 5.6L11 8l-2.4 2.4",
  cancelled: "M5.2 8h5.6",
  interrupted: "M8 4.8v3.6m0 2.7v.1",
  unreadable: "M8 4.8v3.6m0 2.7v.1",
};

export function renderStatusIcon(state) {
  const properties = { class: "status-icon", "data-state": state, viewBox: "0 0 16 16", role: "img", "aria-label": formatState(state) };
  const shape = Object.hasOwn(ICON_PATHS, state) && svg("path", { d: ICON_PATHS[state] });
  return svg("svg", properties, svg("circle", { cx: 8, cy: 8, r: 7 }), shape);
}

export function renderStatusBadge(state, label = formatState(state)) {
  return h("span.status-badge", { "data-state": state }, h("span", { "aria-hidden": "true" }, renderStatusIcon(state)), label);
}

export const renderButton = (label, onclick, variant = "") => h("button.button", { type: "button", class: variant, key: label, onclick }, label);

export const renderLinkButton = (label, onclick) => h("button.link", { type: "button", onclick }, label);

export const renderEmptyState = (title, ...hint) => h("div.empty-state", null, h("h2", null, title), h("p.muted", null, hint));

export const renderSection = (title, ...content) => h("section.card-section", { key: title }, h("h3", null, title), content);

export const renderNotice = (state, key, ...content) => h("div.notice", { "data-state": state, key }, renderStatusIcon(state), h("div", null, content));

export const renderError = ({ code, message }) => h("p.error", null, code && [h("code", null, code), " "], renderMessage(message));

export function renderHeading(title, badge, subtitle, actions) {
  const titles = h("div", null, h("div.row", null, h("h1", null, title), badge), subtitle && h("p.muted", null, subtitle));
  return h("div.heading", { key: "heading" }, titles, h("div.row", null, actions));
}

/** `columns` are pairs of a title and an optional class name. */
export function renderTable(columns, rows) {
  const headerCells = columns.map(([title, className]) => h("th", { scope: "col", class: className }, title));
  return h("table", null, h("thead", null, h("tr", null, headerCells)), h("tbody", null, rows));
}

/** `pairs` are a term and its value. A pair with a falsy value is omitted. */
export function renderDefinitionList(pairs) {
  return h("dl", null, pairs.filter(([, value]) => value).map(([term, value]) => [h("dt", null, term), h("dd", null, value)]));
}

/** Sets the route parameter `paramName`, together with `extraChanges`. `options` are pairs of a value and its label. */
export function renderSegmentedControl(label, paramName, currentValue, options, extraChanges = {}) {
  const buttons = options.map(([value, text]) => {
    const onclick = () => updateParams({ [paramName]: value, ...extraChanges });
    return h("button", { type: "button", key: value, "aria-pressed": String(value === (currentValue ?? "")), onclick }, text);
  });
  return h("div.segmented-control", { role: "group", "aria-label": label }, buttons);
}

/** Sets the route parameter `paramName`, together with `extraChanges`, on every keystroke. */
export function renderSearchBox(label, paramName, currentValue, extraChanges = {}) {
  const oninput = (event) => updateParams({ [paramName]: event.target.value, ...extraChanges });
  return h("input.search", { type: "search", "aria-label": label, placeholder: label, value: currentValue ?? "", oninput });
}

export const parseOffset = (text) => Math.max(0, Number.parseInt(text, 10) || 0);

/** Calls `onSelect` with the offset of another page of `limit` rows, out of `total`. */
export function renderPageButtons(key, offset, limit, total, onSelect) {
  if (total <= limit && !offset) return null;
  const lastOffset = Math.max(0, Math.ceil(total / limit) - 1) * limit;
  const renderPageButton = (label, symbol, requestedOffset) => {
    const targetOffset = Math.min(lastOffset, Math.max(0, requestedOffset));
    const onclick = () => onSelect(targetOffset);
    return h("button.button", { type: "button", "aria-label": label, "aria-disabled": String(targetOffset === offset), onclick }, symbol);
  };
  const [firstRow, lastRow] = [offset + 1, offset + limit].map((row) => formatNumber(Math.min(row, total)));
  return h(
    "nav.pagination",
    { "aria-label": "Pages", key },
    h("span.muted", null, `${firstRow}–${lastRow} of ${formatNumber(total)}`),
    renderPageButton("First page", "«", 0),
    renderPageButton("Previous page", "‹", offset - limit),
    renderPageButton("Next page", "›", offset + limit),
    renderPageButton("Last page", "»", lastOffset),
  );
}

/** Sets the route parameter `paramName` to the offset of a page of `limit` rows, out of `total`. */
export function renderPagination(paramName, offset, limit, total) {
  return renderPageButtons(paramName, offset, limit, total, (targetOffset) => updateParams({ [paramName]: targetOffset || null }));
}
