// The cases of one model in an evaluation: those that changed from the baseline, those that failed, or all.

import { getJson } from "./api.js";
import { parseOffset, renderEmptyState, renderError, renderLinkButton, renderPagination, renderSegmentedControl, renderTable } from "./components.js";
import { h } from "./dom.js";
import { formatNumber, formatPercent, joinDetails } from "./formatting.js";
import { openViewerDialog } from "./forms.js";
import { renderExcerpt } from "./values.js";

const CASES_PER_PAGE = 25;
const MAX_CELL_CHARACTERS = 300;
const VALUE_TITLES = { inputs: "Inputs", expected: "Expected", baseline_outputs: "Baseline's outputs", outputs: "Outputs", scorer_outputs: "Scorer's outputs" };

export const buildEvaluationPath = (id, resource) => `evaluations/${encodeURIComponent(id)}${resource ? `/${resource}` : ""}`;

/** Resolves to a page of the cases of the result at `resultIndex`. By default they are the changed ones, or else the failed ones. */
export async function loadCases(evaluation, resultIndex, params) {
  const { baseline, failed_count: failedCount, run_count: runCount } = evaluation.results[resultIndex];
  const counts = { ...(baseline && { changed: baseline.improved_count + baseline.worsened_count }), failed: failedCount, all: runCount };
  const filter = Object.hasOwn(counts, params.cases) ? params.cases : Object.keys(counts).find((name) => counts[name] > 0);
  const offset = parseOffset(params.offset);
  const query = { result: resultIndex, excerpts: true, offset, limit: CASES_PER_PAGE, failed: filter === "failed" || null };
  const { cases, changes, total } = await getJson(buildEvaluationPath(evaluation.id, filter === "changed" ? "changes" : "cases"), query);
  return { filter, counts, rows: changes ?? cases, offset, total };
}

function openCaseDialog(title, row) {
  const sections = Object.entries(VALUE_TITLES).map(([name, heading]) => row[name] && [h("h3", null, heading), renderExcerpt(row[name])]);
  const trace = row.trace && [h("h3", null, "Trace"), h("code", null, row.trace)];
  openViewerDialog(title, null, async () => [row.error && renderError(row.error), sections, trace]);
}

function renderScore({ score, baseline_score: baselineScore }) {
  if (baselineScore === undefined) return formatPercent(score);
  return [`${formatPercent(baselineScore)} → `, h("b", { class: score > baselineScore ? "added" : "removed" }, formatPercent(score))];
}

function renderValueLine(row, name) {
  const text = row[name]?.text.slice(0, MAX_CELL_CHARACTERS).replace(/\n */g, " ");
  return text && h("p.clamped", null, h("span.muted.small", null, `${VALUE_TITLES[name]} `), h("code", null, text));
}

function renderRow(row, hasRepetitions) {
  const title = joinDetails(`Case ${row.index}`, hasRepetitions && row.repetition !== undefined && `run ${row.repetition}`);
  const values = ["inputs", "expected", "baseline_outputs", "outputs"].map((name) => renderValueLine(row, name));
  return h(
    "tr",
    { key: title },
    h("td", null, renderLinkButton(title, () => openCaseDialog(title, row)), values, row.error && h("div.clamped", null, renderError(row.error))),
    h("td.numeric", null, renderScore(row)),
  );
}

export function renderCases(evaluation, resultIndex, { filter, counts, rows, offset, total }) {
  const labels = { changed: "Changed", failed: "Failed", all: "All" };
  const options = Object.entries(counts).map(([name, count]) => [name, `${labels[name]} (${formatNumber(count)})`]);
  const table = renderTable([["Case"], ["Score", "numeric"]], rows.map((row) => renderRow(row, evaluation.repeat > 1)));
  const title = h("h2", null, `Cases of ${evaluation.models[resultIndex]}`);
  return [
    h(
      "section.card",
      { key: "cases", "aria-label": "Cases" },
      h("div.toolbar.row.space-between", null, title, renderSegmentedControl("Cases by result", "cases", filter, options, { offset: null })),
      rows.length ? table : renderEmptyState("No such cases"),
    ),
    renderPagination("offset", offset, CASES_PER_PAGE, total),
  ];
}
