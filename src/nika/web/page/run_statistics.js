// Renders a run's progress, time and spend, against its budget.

import { h } from "./dom.js";
import { formatCount, formatDollars, formatNumber, formatRunDuration, formatState, joinDetails } from "./formatting.js";

const UNSUCCESSFUL_STATUSES = ["skipped", "failure", "cancelled"];
const STATUSES = ["success", ...UNSUCCESSFUL_STATUSES, "interrupted", "waiting", "running", "pending"];
const BUDGET_WARNING_FRACTION = 0.9;

export const renderStatistic = (title, value, note, meter) =>
  h("div.stat", null, h("span.muted.small", null, title), h("p", null, h("b", null, value), " ", h("span.muted", null, note)), meter);

export function renderUsage(title, used, limit, formatAmount, note) {
  if (limit === null || limit === undefined) return renderStatistic(title, formatAmount(used), note);
  const fraction = limit ? Math.min(1, used / limit) : 1;
  const aria = { role: "meter", "aria-label": title, "aria-valuemin": 0, "aria-valuemax": limit, "aria-valuenow": used };
  const bar = h("span", { "data-state": fraction < BUDGET_WARNING_FRACTION ? "running" : "waiting", style: { width: `${fraction * 100}%` } });
  return renderStatistic(title, formatAmount(used), joinDetails(`of ${formatAmount(limit)}`, note), h("div.meter", aria, bar));
}

function renderTaskCounts(tasks) {
  const tasksByStatus = Map.groupBy(tasks, (task) => task.status);
  const segments = STATUSES.filter((status) => tasksByStatus.has(status)).map((status) => {
    const count = tasksByStatus.get(status).length;
    const style = { width: `${(count / tasks.length) * 100}%` };
    return h("span", { key: status, "data-state": status, title: `${formatState(status)}: ${formatNumber(count)}`, style });
  });
  const formatStatusCount = (status) => tasksByStatus.has(status) && `${formatNumber(tasksByStatus.get(status).length)} ${formatState(status).toLowerCase()}`;
  const note = joinDetails(`of ${formatNumber(tasks.length)}`, ...UNSUCCESSFUL_STATUSES.map(formatStatusCount));
  return renderStatistic("Tasks succeeded", formatNumber(tasksByStatus.get("success")?.length ?? 0), note, h("div.meter", null, segments));
}

export function renderStatistics(run, plan, tasks) {
  const { spend } = run;
  const budget = plan.budget ?? {};
  const costLimits = [budget.cost_usd, run.max_cost_usd].filter((limit) => typeof limit === "number");
  const unpricedNote = spend.unpriced_calls && `and ${formatCount(spend.unpriced_calls, "unpriced call")}`;
  return h(
    "div.card.stats",
    { key: "statistics" },
    renderTaskCounts(tasks),
    renderStatistic("Time", formatRunDuration(run), run.attempts.length > 1 && `in ${formatCount(run.attempts.length, "attempt")}`),
    renderUsage("Cost", spend.cost_usd, costLimits.length ? Math.min(...costLimits) : null, formatDollars, unpricedNote),
    renderUsage("Tokens", spend.tokens, budget.tokens, formatNumber),
    renderUsage("Model calls", spend.model_calls, budget.model_calls, formatNumber),
    renderUsage("Tool calls", spend.tool_calls, budget.tool_calls, formatNumber),
  );
}
