// The view of the stored evaluations.

import { getJson } from "../api.js";
import { parseOffset, renderEmptyState, renderHeading, renderPagination, renderStatusBadge, renderTable } from "../components.js";
import { h } from "../dom.js";
import { formatCount, formatDollars, formatPercent, formatShortId, formatTimestamp, joinDetails } from "../formatting.js";
import { buildHref } from "../router.js";

const ROWS_PER_PAGE = 50;
const POLL_INTERVAL_MS = 3000;
const COLUMNS = [["Evaluation"], ["State"], ["Started", "optional-column"], ["Cost", "numeric optional-column"]];

export function renderEvaluationState({ state, passed }) {
  if (state !== "complete") return renderStatusBadge(state);
  return passed ? renderStatusBadge("success", "Passed") : renderStatusBadge("failure");
}

export function formatEvaluationDetails({ id, case_count: caseCount, repeat, replayed }) {
  return joinDetails(formatShortId(id), formatCount(caseCount, "case"), repeat > 1 && formatCount(repeat, "repetition"), replayed && "replayed");
}

function renderRow(evaluation) {
  const { id, results } = evaluation;
  const link = h("a.row-link", { href: buildHref("evaluation", { id }) }, evaluation.workflow);
  const scores = evaluation.models.map((model, index) => h("li", null, results[index] && [h("b", null, formatPercent(results[index].score)), " "], model));
  const cost = results.reduce((sum, result) => sum + result.cost_usd + result.scorer_cost_usd, 0);
  return h(
    "tr",
    { key: id },
    h("td", null, link, " ", h("span.muted.small", null, formatEvaluationDetails(evaluation)), h("ul.small", null, scores)),
    h("td", null, renderEvaluationState(evaluation)),
    h("td.muted.optional-column", null, formatTimestamp(evaluation.started_at)),
    h("td.numeric.optional-column.muted", null, results.length > 0 && !evaluation.replayed && formatDollars(cost)),
  );
}

export function createEvaluationsView() {
  return async (params) => {
    const offset = parseOffset(params.offset);
    const { evaluations, total } = await getJson("evaluations", { file: params.file, offset, limit: ROWS_PER_PAGE });
    const emptyState = renderEmptyState("No evaluations yet", "Start one with ", h("code", null, "nika eval FILE --cases TABLE"), ".");
    return {
      title: "Evaluations",
      pollIntervalMs: POLL_INTERVAL_MS,
      content: [
        renderHeading("Evaluations", null, joinDetails(formatCount(total, "evaluation"), params.file)),
        h("div.card", null, evaluations.length ? renderTable(COLUMNS, evaluations.map(renderRow)) : emptyState),
        renderPagination("offset", offset, ROWS_PER_PAGE, total),
      ],
    };
  };
}
