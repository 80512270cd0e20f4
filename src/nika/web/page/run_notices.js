// The notices above a run: why it ended or paused, and the forms for what it waits for.

import { parseOffset, renderError, renderLinkButton, renderNotice, renderPagination } from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatNumber, formatShortId, formatState } from "./formatting.js";
import { renderInterruptedEffects } from "./interrupted_effects.js";
import { renderMessage } from "./messages.js";
import { renderQuestionsForm, renderStaleQuestion } from "./questions.js";
import { buildHref } from "./router.js";
import { getWaits, renderRetryItemsButton } from "./run_actions.js";
import { renderItemRow } from "./task_lists.js";
import { selectTask } from "./task_selection.js";

export const QUESTIONS_PER_PAGE = 20;
const DIRECTIVE_NOTES = { pause: "Pausing, once the calls in flight have finished.", stop: "Stopping, once the clean-up tasks have run." };
const SOURCE_NOTES = {
  changed: "The file has changed since this run, and a resume runs its current version. The edges shown are that version's, and the budget is omitted.",
  gone: "This run's file is no longer in the project directory, so its edges and its budget are not shown.",
};

const renderRunLink = (id) => h("a", { href: buildHref("run", { id }) }, `run ${formatShortId(id)}`);

const renderTaskLink = (name) => renderLinkButton(name, () => selectTask(name));
const renderTaskLinks = (waits) => waits.map(({ task }, index) => [index > 0 && ", ", renderTaskLink(task)]);
const renderTextNotice = (state, key, ...text) => renderNotice(state, key, h("p", null, text));

function renderRetainedModels(run) {
  const entries = Object.entries(run.retained_models).map(([task, model]) => `${task} (${model})`);
  return entries.length > 0 && renderTextNotice("skipped", "retained models", `These tasks keep their own model: ${entries.join(", ")}.`);
}

/** The error of a task whose items failed only lists them by index, so their own notice replaces it. */
function renderRunError({ error, failed_task: failedTask, failed_items: failedItems }) {
  const isListed = failedItems.some(({ task, items }) => task === failedTask && items.some((item) => item.error.code === error?.code));
  return error && !isListed && renderNotice("failure", "error", failedTask && h("p", null, "Task ", renderTaskLink(failedTask), " failed."), renderError(error));
}

function renderFailedItems(run, plan, { task, count, total, items }) {
  const hasFailed = task === run.failed_task;
  const summary = h("p", null, `${formatNumber(count)} of ${formatCount(total, "item")} of `, renderTaskLink(task), " failed.");
  const showAllButton = count > items.length && renderLinkButton("Show all of them", () => selectTask(task, null, "failure"));
  const content = [summary, h("div", null, items.map((item) => renderItemRow(task, item))), h("div.row", null, renderRetryItemsButton(run, plan, task, count), showAllButton)];
  return renderNotice(hasFailed ? "failure" : "interrupted", `items ${task}`, h("div.stack", null, content));
}

function renderQuestions(run, plan, questions, params) {
  if (!run.answerable) {
    const text = `${formatCount(run.open_questions, "question")} open. This run was started elsewhere, so you can answer here once it has paused.`;
    return questions.length > 0 && renderTextNotice("waiting", "questions", text);
  }
  const staleWaits = new Map(getWaits(run, "stale").map((wait) => [wait.task, wait]));
  const { stale = [], current = [] } = Object.groupBy(questions, ({ task }) => (staleWaits.has(task) ? "stale" : "current"));
  return [
    stale.map((question) => renderStaleQuestion(run, plan, question, staleWaits.get(question.task))),
    current.length > 0 && renderNotice("waiting", "questions", renderQuestionsForm(run, current, { hasOtherPages: run.open_questions > QUESTIONS_PER_PAGE })),
    renderPagination("questions", parseOffset(params.questions), QUESTIONS_PER_PAGE, run.open_questions),
  ];
}

export function renderRunNotices(run, plan, questions, params) {
  const sandboxNotice = run.sandbox_off && renderTextNotice("interrupted", "sandbox", "The sandbox is off: this run's programs are not confined by its permits.");
  if (run.resumed_by) return [sandboxNotice, renderTextNotice("skipped", "resumed", "This is an earlier attempt. The run continued as ", renderRunLink(run.latest_attempt), ".")];
  const breakpoints = getWaits(run, "hold");
  const usedApprovals = getWaits(run, "approval");
  return [
    sandboxNotice,
    renderRetainedModels(run),
    renderRunError(run),
    run.failed_items.map((failures) => renderFailedItems(run, plan, failures)),
    run.reason && renderTextNotice(run.state, "reason", `${formatState(run.state)}: `, renderMessage(run.reason), "."),
    run.state === "interrupted" && renderTextNotice("interrupted", "interrupted", "Its process exited unexpectedly. Resume it to continue from what was recorded."),
    breakpoints.length > 0 && renderTextNotice("paused", "breakpoints", "Paused before ", renderTaskLinks(breakpoints), "."),
    usedApprovals.length > 0 && renderTextNotice("paused", "approvals", "A new approval is needed to run ", renderTaskLinks(usedApprovals), " again."),
    run.asked_to && renderTextNotice("running", "directive", DIRECTIVE_NOTES[run.asked_to]),
    SOURCE_NOTES[plan.source] && renderTextNotice("skipped", "source", SOURCE_NOTES[plan.source]),
    renderInterruptedEffects(run),
    renderQuestions(run, plan, questions, params),
  ];
}
