// The lists in a task's panel: its items, its iterations and the tasks of its child workflow.

import { buildRunPath, getJson } from "./api.js";
import { parseOffset, renderError, renderLinkButton, renderPagination, renderSection, renderSegmentedControl, renderStatusIcon } from "./components.js";
import { h } from "./dom.js";
import { formatNumber, formatState, joinDetails } from "./formatting.js";
import { formatMessage } from "./messages.js";
import { canResume, renderRestartButton } from "./run_actions.js";
import { selectTask } from "./task_selection.js";
import { openTextDialog, renderItemValue } from "./values.js";

export const CHILDREN_PER_PAGE = 25;
const ITEMS_PER_PAGE = 10;
const ITERATIONS_PER_PAGE = 10;
const FAILED_FILTER = "failure"; // it also selects the items whose failure `on_error` handled

export function loadItems(runId, { task, status, items }) {
  const filter = status === FAILED_FILTER ? { failed: true } : { status };
  return getJson(buildRunPath(runId, "items"), { task, ...filter, offset: parseOffset(items), limit: ITEMS_PER_PAGE });
}

export function loadIterations(runId, { task, item, iterations }) {
  return getJson(buildRunPath(runId, "iterations"), { task, item, offset: parseOffset(iterations), limit: ITERATIONS_PER_PAGE });
}

/** A button that opens an item of `taskName`, and shows its value and its error or output. */
export function renderItemRow(taskName, { item, value, status = "failure", output, error }) {
  const result = error ? formatMessage(error.message) : output?.text;
  const text = h("span.item-text", null, h("span", null, h("b", null, `Item ${item}`), " ", renderItemValue(value)), result && h("span.muted", null, result));
  return h("button.list-row", { type: "button", key: item, onclick: () => selectTask(taskName, item) }, renderStatusIcon(status), text);
}

export function renderItems(task, { items, total, counts }, params) {
  const filterCounts = Object.entries({ ...counts, [FAILED_FILTER]: task.items_failed }).filter(([, count]) => count);
  const options = filterCounts.sort().map(([status, count]) => [status, `${formatState(status)} ${formatNumber(count)}`]);
  const filter = renderSegmentedControl("Items by state", "status", params.status, [["", "All"], ...options], { items: null });
  const rows = items.map((item) => renderItemRow(task.name, item));
  return renderSection("Items", filter, h("div", null, rows), renderPagination("items", parseOffset(params.items), ITEMS_PER_PAGE, total));
}

function renderIteration(run, plan, task, { frame, iteration, status, reused, output, error }) {
  const address = `${task.address}@${iteration}`;
  const source = { runId: run.id, title: address, query: { frame } };
  const restartButton = canResume(run) && !task.in_item && renderRestartButton(run, plan, address, "Restart", "compact");
  return h(
    "li.stack",
    { key: frame },
    h("div.row.space-between", null, h("span.row", null, renderStatusIcon(status), h("b", null, `Iteration ${iteration}`), reused && h("span.tag", null, "reused")), restartButton),
    output && h("pre.value", { class: output.json ? "json" : null }, output.text, !output.whole && ["… ", renderLinkButton("Show all", () => openTextDialog(source))]),
    error && renderError(error),
  );
}

export function renderIterations(run, plan, task, { iterations, total }, params) {
  const loop = plan.graph?.nodes.find((node) => node.id === task.name)?.loop;
  const summary = h("p.muted", null, `${formatNumber(total)} of at most ${formatNumber(task.max_iterations)}`, loop?.until && [", until ", h("code", null, loop.until)]);
  const rows = iterations.map((iteration) => renderIteration(run, plan, task, iteration));
  return renderSection("Iterations", summary, h("ol.stack", null, rows), renderPagination("iterations", parseOffset(params.iterations), ITERATIONS_PER_PAGE, total));
}

export function renderChildTasks({ children, total }, params) {
  const rows = children.map(({ name, status, short_name: shortName, iteration, note }) =>
    h(
      "button.list-row",
      { type: "button", key: name, onclick: () => selectTask(name) },
      renderStatusIcon(status),
      h("b", null, shortName),
      h("span.muted", null, joinDetails(iteration !== null && `iteration ${iteration}`, note)),
    ),
  );
  const pagination = renderPagination("children", parseOffset(params.children), CHILDREN_PER_PAGE, total);
  return renderSection("Tasks of the child workflow", h("div", null, rows), pagination);
}
