// The view of what the project spent on each UTC day.

import { getJson } from "../api.js";
import { renderBarChart, renderLegend } from "../charts.js";
import { parseOffset, renderEmptyState, renderHeading, renderNotice, renderPagination, renderTable } from "../components.js";
import { h } from "../dom.js";
import { formatCount, formatDollars, formatNumber, joinDetails } from "../formatting.js";
import { renderStatistic, renderUsage } from "../run_statistics.js";

const DAYS_PER_PAGE = 30;
const DAYS_PER_TICK = 7;
const DAY_MS = 24 * 3600 * 1000;
const POLL_INTERVAL_MS = 5000;
const INDEXING_POLL_INTERVAL_MS = 200;

const formatDay = (day, options = { dateStyle: "medium" }) => new Date(day).toLocaleDateString([], { ...options, timeZone: "UTC" });

/** Returns the DAYS_PER_PAGE calendar days up to `lastDay`, oldest first. One that is not in `days` has no cost. */
function fillCalendar(days, lastDay) {
  return Array.from({ length: DAYS_PER_PAGE }, (_, index) => {
    const day = new Date(Date.parse(lastDay) - (DAYS_PER_PAGE - 1 - index) * DAY_MS).toISOString().slice(0, 10);
    return days.find((entry) => entry.day === day) ?? { day, cost_usd: 0, charged_usd: null };
  });
}

function renderSpendChart(calendar, budget, hasCharges) {
  const groups = calendar.map(({ day, cost_usd: cost, charged_usd: charge }, index) => ({
    values: hasCharges ? [cost, charge ?? 0] : [cost],
    title: joinDetails(formatDay(day), formatDollars(cost), charge !== null && `${formatDollars(charge)} charged to the budget`),
    tickLabel: (calendar.length - 1 - index) % DAYS_PER_TICK === 0 && formatDay(day, { month: "short", day: "numeric" }),
  }));
  const legend = [[0, "Cost of runs"], hasCharges && [1, "Charged to the budget"], budget !== null && ["limit", "Daily budget"]];
  const chart = renderBarChart("Cost for each day, as in the table below", groups, budget, formatDollars);
  return h("section.card.padded", { key: "chart" }, chart, renderLegend(legend.filter(Boolean)));
}

function renderTotals({ today, today_usd: todayCharge, daily_cost_usd: budget }, calendar) {
  const lastDay = calendar.at(-1);
  const total = calendar.reduce((sum, day) => sum + day.cost_usd, 0);
  return h(
    "div.card.stats.spend-totals",
    { key: "totals" },
    renderStatistic(lastDay.day === today ? "Today" : formatDay(lastDay.day), formatDollars(lastDay.cost_usd)),
    renderStatistic(`${DAYS_PER_PAGE} days`, formatDollars(total)),
    budget === null ? renderStatistic("Daily budget", "None") : renderUsage("Today's budget", todayCharge, budget, formatDollars),
  );
}

function renderRow(entry, hasCharges) {
  const workflows = joinDetails(...entry.workflows.map(({ workflow, cost_usd: cost }) => `${workflow} ${formatDollars(cost)}`));
  return h(
    "tr",
    { key: entry.day },
    h("td", null, h("time", { datetime: entry.day }, h("b", null, formatDay(entry.day))), h("p.muted.small", null, workflows)),
    h("td.numeric.muted.optional-column", null, formatNumber(entry.run_count)),
    h("td.numeric", null, formatDollars(entry.cost_usd), entry.unpriced_calls && h("p.muted.small", null, formatCount(entry.unpriced_calls, "unpriced call"))),
    hasCharges && h("td.numeric", null, entry.charged_usd !== null && formatDollars(entry.charged_usd)),
  );
}

export function createSpendView() {
  return async (params) => {
    const offset = parseOffset(params.offset);
    const spend = await getJson("spend", { offset, limit: DAYS_PER_PAGE });
    const { days } = spend;
    const calendar = fillCalendar(days, offset && days.length ? days[0].day : spend.today);
    const hasCharges = days.some((day) => day.charged_usd !== null);
    const columns = [["Day"], ["Runs", "numeric optional-column"], ["Cost", "numeric"], hasCharges && ["Charged", "numeric"]];
    const table = renderTable(columns.filter(Boolean), days.map((day) => renderRow(day, hasCharges)));
    return {
      title: "Spend",
      pollIntervalMs: spend.complete ? POLL_INTERVAL_MS : INDEXING_POLL_INTERVAL_MS,
      content: [
        renderHeading("Spend", null, "Model calls of the stored runs, by the UTC day on which each attempt started"),
        !spend.complete && renderNotice("running", "indexing", "Traces are still being read, so these costs may rise."),
        renderTotals(spend, calendar),
        days.length > 0 && renderSpendChart(calendar, spend.daily_cost_usd, hasCharges),
        h("div.card", { key: "days" }, days.length ? table : renderEmptyState("No runs yet")),
        renderPagination("offset", offset, DAYS_PER_PAGE, spend.total),
      ],
    };
  };
}
