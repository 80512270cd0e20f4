// The view of one evaluation: each model's score against its cost, and its cases.

import { getJson, ignoreNotFound } from "../api.js";
import { createAxis, renderLegend, renderScatterPlot } from "../charts.js";
import { parseOffset, renderEmptyState, renderHeading, renderNotice, renderTable } from "../components.js";
import { h } from "../dom.js";
import { buildEvaluationPath, loadCases, renderCases } from "../evaluation_cases.js";
import { capitalize, formatCount, formatDollars, formatDuration, formatNumber, formatPercent, formatShortId, formatTimestamp, joinDetails } from "../formatting.js";
import { renderMessage } from "../messages.js";
import { buildHref, updateParams } from "../router.js";
import { formatEvaluationDetails, renderEvaluationState } from "./evaluations.js";

const POLL_INTERVAL_MS = 2000;
const COLUMNS = [["Model"], ["Score", "numeric"], ["Cost", "numeric"]];
const VERDICT_CLASSES = { better: "added", worse: "removed" };

/** The baseline may have had another number of cases, so costs are compared for a fixed number of runs. */
const getCostPerThousandRuns = (result) => (result.cost_usd / result.run_count) * 1000;

function buildPoint(result, series) {
  const label = `${result.model}${series ? " (baseline)" : ""}${result.unpriced_calls ? ", unpriced" : ""}`;
  const [low, high] = result.interval;
  const x = getCostPerThousandRuns(result);
  return { x, y: result.score, low, high, series, label, title: `${label}: ${formatPercent(result.score)} at ${formatDollars(x)}` };
}

function renderPlot(results, baselineResults) {
  const points = [...results.map((result) => buildPoint(result, 0)), ...baselineResults.map((result) => buildPoint(result, 1))];
  const xAxis = createAxis(0, Math.max(...points.map((point) => point.x)), formatDollars);
  const yAxis = createAxis(Math.min(0.9, ...points.map((point) => point.low)), 1, formatPercent);
  return h(
    "section.card.padded",
    null,
    h("h2", null, "Score against cost"),
    renderScatterPlot(`Score against the cost of 1,000 runs. ${points.map((point) => point.title).join("; ")}`, points, xAxis, yAxis),
    h("p.muted.small", null, "Cost of 1,000 runs, without the scorer. Each line is a 95% confidence interval."),
    baselineResults.length > 0 && renderLegend([[0, "This evaluation"], [1, "Baseline"]]),
  );
}

function renderComparison({ verdict, model, score, improved_count: improvedCount, worsened_count: worsenedCount, p_value: pValue }) {
  const counts = `${formatNumber(improvedCount)} improved, ${formatNumber(worsenedCount)} worsened`;
  const significance = pValue < 0.001 ? "p < 0.001" : `p = ${pValue.toFixed(3)}`;
  const label = h("b", { class: VERDICT_CLASSES[verdict] }, capitalize(verdict));
  return h("p.small", null, label, ` against the baseline (${model}, ${formatPercent(score)}): ${counts}, ${significance}`);
}

function renderResultRow(result, index, selectedIndex) {
  const onclick = () => updateParams({ result: index || null, offset: null });
  const details = joinDetails(`median ${formatDuration(result.median_ms)}`, `p95 ${formatDuration(result.p95_ms)}`, result.error_count && formatCount(result.error_count, "error"));
  const costNotes = [result.scorer_cost_usd > 0 && `scorer ${formatDollars(result.scorer_cost_usd)}`, result.unpriced_calls && `${formatNumber(result.unpriced_calls)} unpriced`];
  const button = h("button.row-link", { type: "button", "aria-pressed": String(index === selectedIndex), onclick }, result.model);
  return h(
    "tr",
    { key: index },
    h("td", null, button, h("p.muted.small", null, details), result.baseline && renderComparison(result.baseline)),
    h("td.numeric", null, h("b", null, formatPercent(result.score)), h("p.muted.small", null, result.interval.map(formatPercent).join("–"))),
    h("td.numeric", null, formatDollars(result.cost_usd), costNotes.map((note) => note && h("p.muted.small", null, note))),
  );
}

function renderEvaluationHeading(evaluation) {
  const { file, baseline } = evaluation;
  const subtitle = [
    h("a", { href: buildHref("evaluations", { file }), title: "The evaluations of this file" }, file),
    ` · ${joinDetails(formatEvaluationDetails(evaluation), evaluation.cases_file, formatTimestamp(evaluation.started_at))}`,
    baseline && [" · baseline ", h("a", { href: buildHref("evaluation", { id: baseline }) }, formatShortId(baseline))],
  ];
  return renderHeading(evaluation.workflow, h("span", { role: "status" }, renderEvaluationState(evaluation)), subtitle);
}

async function loadResults(evaluation, params) {
  const { results, baseline: baselineId } = evaluation;
  const selectedIndex = Math.min(parseOffset(params.result), results.length - 1);
  const [cases, baseline] = await Promise.all([loadCases(evaluation, selectedIndex, params), baselineId && getJson(buildEvaluationPath(baselineId)).catch(ignoreNotFound)]);
  const table = renderTable(COLUMNS, results.map((result, index) => renderResultRow(result, index, selectedIndex)));
  return [
    evaluation.failures.map((failure) => renderNotice("failure", failure, renderMessage(failure))),
    h("div.columns.equal", { key: "results" }, renderPlot(results, baseline?.results ?? []), h("section.card.stacked-table", { "aria-label": "Models" }, table)),
    renderCases(evaluation, selectedIndex, cases),
  ];
}

export function createEvaluationView({ id }) {
  return async (params) => {
    const evaluation = await getJson(buildEvaluationPath(id));
    const isComplete = evaluation.state === "complete";
    const hint = evaluation.state === "running" ? "They appear here when every case has run." : "It was interrupted. Run the same command again to continue it.";
    return {
      title: `${evaluation.workflow} · Evaluation`,
      pollIntervalMs: isComplete ? null : POLL_INTERVAL_MS,
      content: [renderEvaluationHeading(evaluation), isComplete ? await loadResults(evaluation, params) : h("div.card", null, renderEmptyState("No results yet", hint))],
    };
  };
}
