// The view of the project's workflow files.

import { getJson } from "../api.js";
import { parseOffset, renderEmptyState, renderHeading, renderPagination, renderSearchBox, renderStatusBadge, renderTable } from "../components.js";
import { h } from "../dom.js";
import { formatCount, formatDollars, formatNumber } from "../formatting.js";
import { buildHref } from "../router.js";

const ROWS_PER_PAGE = 25;
const POLL_INTERVAL_MS = 4000;
const COLUMNS = [["Workflow"], ["Audit"], ["Tasks", "numeric optional-column"], ["Models", "optional-column"], ["Cost ceiling", "numeric optional-column"]];

export function renderAuditBadge({ valid, errors, hints }) {
  if (valid) return renderStatusBadge("success", hints ? `Valid · ${formatCount(hints, "hint")}` : "Valid");
  return renderStatusBadge("failure", errors ? formatCount(errors, "error") : "Unreadable");
}

function renderRow(workflow) {
  const { file, name, description, valid, models, ceiling_usd: ceiling } = workflow;
  const link = h("a.row-link", { href: buildHref("workflow", { file }) }, name || file);
  return h(
    "tr",
    { key: file },
    h("td", null, link, h("p.muted.small", null, file), description && h("p.small", null, description)),
    h("td", null, renderAuditBadge(workflow)),
    h("td.numeric.optional-column", null, formatNumber(workflow.tasks)),
    h("td.muted.optional-column", null, models.join(", ")),
    h("td.numeric.optional-column", null, valid && (ceiling === null ? "no ceiling" : formatDollars(ceiling))),
  );
}

function renderNoWorkflows(params) {
  if (params.search) return renderEmptyState("No path matches the search");
  return renderEmptyState("No workflows yet", "Create one with ", h("code", null, "nika new"), ". Its name must end in .nika.");
}

export const createWorkflowsView = () => async (params) => {
  const offset = parseOffset(params.offset);
  const { workflows, total } = await getJson("workflows", { search: params.search, offset, limit: ROWS_PER_PAGE });
  return {
    title: "Workflows",
    pollIntervalMs: POLL_INTERVAL_MS,
    content: [
      renderHeading("Workflows", null, formatCount(total, "file"), renderSearchBox("Find a file", "search", params.search, { offset: null })),
      h("div.card", null, workflows.length ? renderTable(COLUMNS, workflows.map(renderRow)) : renderNoWorkflows(params)),
      renderPagination("offset", offset, ROWS_PER_PAGE, total),
    ],
  };
};
