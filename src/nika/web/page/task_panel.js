// The side panel for one task of a run, or for one of its items. It covers all the run's attempts.

import { loadActivity, renderActivity } from "./activity.js";
import { buildRunPath, getJson } from "./api.js";
import { parseOffset, renderDefinitionList, renderError, renderSection, renderStatusBadge } from "./components.js";
import { h } from "./dom.js";
import { formatDuration, formatSpend, formatTaskProgress, joinDetails } from "./formatting.js";
import { buildNeighbourRows } from "./graph.js";
import { renderResponses } from "./responses.js";
import { renderTaskActions } from "./run_actions.js";
import { CHILDREN_PER_PAGE, loadItems, loadIterations, renderChildTasks, renderItems, renderIterations } from "./task_lists.js";
import { selectTask } from "./task_selection.js";
import { renderExcerpt, renderItemValue, renderQuestionMessage } from "./values.js";

const CONFIRMATION_LABELS = new Map([["true", "Yes"], ["false", "No"]]);
const CAUSE_DESCRIPTIONS = {
  gate: "Its condition was false, or a skip was requested",
  recovered: "It recovered from an error",
  retry_exhausted: "Every attempt failed",
  timeout: "It timed out",
  budget: "The budget was exhausted",
  operator: "The run was stopped",
};

/** Fetches what `renderTaskPanel` needs for the task and the pages that the route parameters select. */
export async function loadTaskPanel(runId, params, { followsActivity }) {
  const { item } = params;
  const task = await getJson(buildRunPath(runId, "task"), { task: params.task, item, offset: parseOffset(params.children), limit: CHILDREN_PER_PAGE });
  const isFanOut = task.items && !item;
  const [eventPage, itemPage, iterationPage] = await Promise.all([
    loadActivity(runId, params, followsActivity),
    isFanOut && loadItems(runId, params),
    task.max_iterations && !isFanOut && loadIterations(runId, params),
  ]);
  return { task, eventPage, itemPage, iterationPage };
}

/** Links from an item to its task, and from a child workflow's task to the task or item that called it. */
function renderParentLink({ address, task, item }) {
  return h("button.link.small", { type: "button", onclick: () => selectTask(task, item) }, `‹ ${address}`);
}

function buildTaskRows(run, plan, task) {
  return [
    [task.duration_ms === null ? "Progress" : "Duration", joinDetails(formatDuration(task.duration_ms), formatTaskProgress(task))],
    ["Spend", formatSpend(task.total_spend)],
    ["Reused", task.reused && "from an earlier attempt"],
    ["Cause", task.blocked_by ? `It depends on ${task.blocked_by}` : CAUSE_DESCRIPTIONS[task.cause]],
    ["Requested", joinDetails(run.skips.includes(task.name) && "to skip it", run.holds.includes(task.name) && "to pause before it")],
    ...buildNeighbourRows(task.name, plan.graph?.edges ?? [], selectTask),
  ];
}

function renderQuestion({ message, answer, by }) {
  const answerText = answer && ((answer.json && CONFIRMATION_LABELS.get(answer.text)) || answer.text);
  return renderSection("Question", renderQuestionMessage(message), answer && renderDefinitionList([["Answer", h("b.message", null, answerText)], ["By", by]]));
}

/** `impact` is the API's response of that name, or null if the workflow's file is gone. */
export function renderTaskPanel(run, plan, { task, eventPage, itemPage, iterationPage, impact, responses }, params) {
  const { item } = params;
  const { address, input } = task;
  const status = item ? task.item_status : task.status;
  const closeButton = h("button.close", { type: "button", "aria-label": "Close", onclick: () => selectTask(null) }, "×");
  const inputSource = input && { runId: input.run, title: `Input of ${address}`, query: { frame: input.frame, field: "input" } };
  return h(
    "aside.card.panel",
    { key: address, "aria-label": "Task", tabindex: -1 },
    h(
      "header.card-section",
      null,
      task.parent && renderParentLink(task.parent),
      h("div.row.space-between.nowrap", null, h("div.row", null, h("h2", null, address), renderStatusBadge(status)), closeButton),
      renderDefinitionList([["Action", task.note], ["Item", renderItemValue(task.item_value)], ...(item ? [] : buildTaskRows(run, plan, task))]),
      h("div.row", null, renderTaskActions(run, plan, task, impact, Boolean(item))),
    ),
    task.error && renderSection("Error", renderError(task.error)),
    input && renderSection("Input", renderExcerpt(input, inputSource)),
    task.question && renderQuestion(task.question),
    renderResponses(responses),
    itemPage && renderItems(task, itemPage, params),
    task.output && renderSection("Output", renderExcerpt(task.output, { runId: run.id, title: address, query: { task: task.name, item } })),
    iterationPage && renderIterations(run, plan, task, iterationPage, params),
    task.total > 0 && renderChildTasks(task, params),
    renderActivity(run, task, eventPage, params),
  );
}
