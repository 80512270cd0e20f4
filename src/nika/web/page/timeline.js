// Renders the start and end time of each task of a run.

import { parseOffset, renderEmptyState, renderPagination, renderStatusIcon } from "./components.js";
import { h } from "./dom.js";
import { formatDuration } from "./formatting.js";
import { addTabStop, handleArrowKey, renderTaskButton } from "./graph.js";

const ROWS_PER_PAGE = 100;

function renderRow(task, totalMs, selection) {
  const durationMs = (task.ended_ms ?? totalMs) - task.started_ms;
  const style = { left: `${(task.started_ms / totalMs) * 100}%`, width: `${(durationMs / totalMs) * 100}%` };
  return renderTaskButton("button.timeline-row", task, selection, null, [
    h("span.timeline-label", null, renderStatusIcon(task.status), h("span", null, task.name)),
    h("span.timeline-track", null, h("span.timeline-bar", { style })),
    h("span.muted.small.numeric", null, task.reused ? "reused" : task.status === "waiting" ? "waiting" : formatDuration(durationMs)),
  ]);
}

export function renderTimeline(run, tasks, selection, params) {
  const startedTasks = tasks.filter((task) => task.started_ms !== null).sort((a, b) => a.started_ms - b.started_ms);
  if (!startedTasks.length) return renderEmptyState("No task has started");
  const totalMs = startedTasks.reduce((latest, task) => Math.max(latest, task.ended_ms ?? task.started_ms), Math.max(run.duration_ms, 1));
  const offset = parseOffset(params.rows);
  const page = startedTasks.slice(offset, offset + ROWS_PER_PAGE);
  const pageSelection = addTabStop(selection, page);
  const ticks = [0, 0.5, 1].map((fraction) => h("span", null, formatDuration(totalMs * fraction)));
  return h(
    "div.padded",
    { key: "timeline" },
    h("div.timeline-row.axis", { "aria-hidden": "true" }, h("span"), h("span.row.space-between", null, ticks)),
    h("div", { role: "group", "aria-label": "Timeline", onkeydown: handleArrowKey }, page.map((task) => renderRow(task, totalMs, pageSelection))),
    renderPagination("rows", offset, ROWS_PER_PAGE, startedTasks.length),
  );
}
