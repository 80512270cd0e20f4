// The view of every run that has a trace, whoever started it. A run that was resumed is one row, for its latest attempt.

import { getJson } from "../api.js";
import {
  parseOffset,
  renderEmptyState,
  renderHeading,
  renderPagination,
  renderSearchBox,
  renderSegmentedControl,
  renderStatusBadge,
  renderTable,
} from "../components.js";
import { h } from "../dom.js";
import { formatCount, formatRunDuration, formatShortId, formatSpend, formatState, formatTimestamp, joinDetails } from "../formatting.js";
import { buildHref, updateParams } from "../router.js";

const ROWS_PER_PAGE = 50;
const POLL_INTERVAL_MS = 1500;
const STATES = ["running", "paused", "failure", "success", "cancelled", "interrupted"];
const COLUMNS = [["Run"], ["State"], ["Started"], ["Model", "optional-column"], ["Duration", "numeric optional-column"], ["Spend", "numeric optional-column"]];

function renderRow(run) {
  const attemptCount = run.attempts.length > 1 && formatCount(run.attempts.length, "attempt");
  const details = joinDetails(formatShortId(run.id), run.file, attemptCount, run.open_questions && formatCount(run.open_questions, "question"));
  const link = h("a.row-link", { href: buildHref("run", { id: run.id }) }, run.workflow || "unknown");
  return h(
    "tr",
    { key: run.id },
    h("td", null, link, " ", h("span.muted.small", null, details), run.inputs && h("p.run-inputs.muted", null, h("code", null, run.inputs.text))),
    h("td", null, renderStatusBadge(run.state)),
    h("td.muted.started", null, formatTimestamp(run.attempts[0].started_at)),
    h("td.muted.optional-column", null, run.models.join(", ")),
    h("td.numeric.optional-column", null, run.duration_ms !== null && formatRunDuration(run)),
    h("td.numeric.optional-column.muted", null, run.spend && formatSpend(run.spend)),
  );
}

export const renderRunsTable = (runs) => h("div.stacked-table", null, renderTable(COLUMNS, runs.map(renderRow)));

function renderNoRuns(params) {
  if (params.state || params.file || params.search) return renderEmptyState("No matching runs");
  return renderEmptyState("No runs yet", "Start one from ", h("a", { href: buildHref("workflows") }, "a workflow"), ", or with ", h("code", null, "nika run"), ".");
}

function renderFileFilter(files, selectedFile) {
  const choices = [...new Set([...files, selectedFile].filter(Boolean))].sort();
  const options = choices.map((file) => h("option", { key: file, value: file, selected: file === selectedFile }, file));
  const oninput = (event) => updateParams({ file: event.target.value, offset: null });
  return h("select.filter", { "aria-label": "Runs by file", oninput }, h("option", { value: "" }, "All files"), options);
}

export function createRunsView() {
  let files = [];
  let coveredRunId = null; // the ID of the newest run that `files` covers

  /** The first listing reads every trace, so the view does not wait for it. The next poll shows it. */
  function refreshFiles(newestRunId) {
    if (coveredRunId !== null && coveredRunId >= newestRunId) return;
    coveredRunId = newestRunId;
    getJson("run-files").then(
      (response) => (files = response.files),
      () => (coveredRunId = null),
    );
  }

  return async (params) => {
    const offset = parseOffset(params.offset);
    const { state, file, search } = params;
    const { runs, total } = await getJson("runs", { state, file, search, latest: true, offset, limit: ROWS_PER_PAGE });
    refreshFiles(runs[0]?.id ?? "");
    const stateOptions = [["", "All"], ...STATES.map((name) => [name, formatState(name)])];
    const filters = [renderSearchBox("Find an input or an ID", "search", search, { offset: null }), renderFileFilter(files, file)];
    return {
      title: "Runs",
      pollIntervalMs: POLL_INTERVAL_MS,
      content: [
        renderHeading("Runs", null, formatCount(total, "run"), filters),
        renderSegmentedControl("Runs by state", "state", state, stateOptions, { offset: null }),
        h("div.card", null, runs.length ? renderRunsTable(runs) : renderNoRuns(params)),
        renderPagination("offset", offset, ROWS_PER_PAGE, total),
      ],
    };
  };
}
