// The buttons that control and resume a run. They are shown only where they apply, but the server validates each request.

import { buildRunPath, getJson, ignoreNotFound, postJson } from "./api.js";
import { h } from "./dom.js";
import { readCostLimit, renderCostLimitField } from "./form_fields.js";
import { formatCount, formatNumber } from "./formatting.js";
import { renderDialogButton } from "./forms.js";
import { buildHref, getRoute, navigateTo } from "./router.js";

const MAX_LISTED_TASKS = 30;

export const canResume = (run) => run.state !== "running" && !run.resumed_by;

export const getWaits = (run, reason) => run.waits.filter((wait) => wait.reason === reason);

/** Resumes `run`, then opens the new attempt, unless the user has navigated elsewhere while waiting for the response. */
export async function resumeRun(run, options) {
  const initialRoute = getRoute();
  const { id } = await postJson(buildRunPath(run.id, "resume"), options);
  const currentRoute = getRoute();
  if (currentRoute.view === initialRoute.view && currentRoute.params.id === initialRoute.params.id) navigateTo("run", { id });
}

/** Resolves to what a skip of the task at `address`, or a restart from it, would do; or to null if the file is gone. */
export const loadImpact = (runId, address) => getJson(buildRunPath(runId, "impact"), { task: address }).catch(ignoreNotFound);

function renderTaskNames(label, names) {
  const omittedCount = names.length - MAX_LISTED_TASKS;
  const codes = names.slice(0, MAX_LISTED_TASKS).map((name, index) => [index > 0 && ", ", h("code", null, name)]);
  return names.length > 0 && h("p", null, h("b", null, `${label}: `), codes, omittedCount > 0 && ` and ${formatNumber(omittedCount)} more`);
}

async function describeSkip(run, address) {
  const impact = await loadImpact(run.id, address);
  const cancelled = impact && (renderTaskNames("Cancelled, because they need its success", impact.skip_cancels) || h("p", null, "No other task is cancelled."));
  return [h("p", null, "It is skipped now and in later resumes."), cancelled];
}

async function describeRestart(run, address) {
  const impact = await loadImpact(run.id, address);
  return [
    h("p", null, "It runs again, with its effects and its cost. Results that do not depend on it are reused."),
    impact && [
      renderTaskNames("Also run again", impact.restart_repeats),
      renderTaskNames("Still skipped, as requested earlier", impact.restart_leaves_skipped),
      renderTaskNames("Still cancelled by an earlier skip", impact.restart_leaves_cancelled),
    ],
  ];
}

/** A button that asks for confirmation, then sends `directive` for the run or for `task`. */
function renderDirectiveButton(run, { directive, task, ...dialog }) {
  return renderDialogButton(dialog, () => null, () => postJson(buildRunPath(run.id, "control"), { directive, task }));
}

/** A button that asks for confirmation and a cost limit, then resumes the run with `options`. */
function renderResumeButton(run, plan, { options, ...dialog }) {
  const renderFields = () => [plan.source === "changed" && h("p", null, "The file has changed, and its current version will run."), renderCostLimitField(run.max_cost_usd)];
  return renderDialogButton(dialog, renderFields, async (formData) => resumeRun(run, { ...options, max_cost_usd: readCostLimit(formData) }));
}

export function renderRestartButton(run, plan, address, label, variant) {
  const description = () => describeRestart(run, address);
  return renderResumeButton(run, plan, { label, title: `Restart from “${address}”?`, description, variant, options: { from_task: address } });
}

/** A button that runs the `failedCount` failed items at `address` again, whether or not `on_error` handled them. */
export function renderRetryItemsButton(run, plan, address, failedCount) {
  const title = `Run ${formatCount(failedCount, "failed item")} of “${address}” again?`;
  const description = "The other items are reused. A later task runs again if its input changes.";
  const label = failedCount === 1 ? "Rerun the failed item" : "Rerun the failed items";
  return canResume(run) && renderResumeButton(run, plan, { label, title, description, options: { retry_items: [address] } });
}

export function renderRunActions(run, plan) {
  const changesLink = h("a.button", { key: "changes", href: buildHref("run-changes", { id: run.id }) }, "File changes");
  if (run.state === "running") {
    const pause = { label: "Pause", title: "Pause this run?", description: "Calls in flight finish, and no new call starts." };
    const stop = { label: "Stop", title: "Stop this run?", description: "Calls in flight are cancelled, and only clean-up tasks still run. It can be resumed." };
    return [
      changesLink,
      !run.asked_to && renderDirectiveButton(run, { ...pause, directive: "pause" }),
      renderDirectiveButton(run, { ...stop, directive: "stop", variant: "danger" }),
    ];
  }
  const needsDecision = run.open_questions > 0 || getWaits(run, "doubt").length > 0;
  const resume = { label: "Resume", title: "Resume this run?", description: "Finished work is reused, and the rest runs." };
  return [
    changesLink,
    plan.source !== "gone" && h("a.button", { href: buildHref("workflow", { file: run.file, again: run.id }) }, "Run again"),
    canResume(run) && run.state !== "success" && renderResumeButton(run, plan, { ...resume, variant: needsDecision ? "" : "primary" }),
  ];
}

/** `task` is the API's response for a task, or for one of its items if `isItem` is true. */
export function renderTaskActions(run, plan, task, impact, isItem) {
  const { address } = task;
  const status = isItem ? task.item_status : task.status;
  const skipDescription = () => describeSkip(run, address);
  const isSkippable = !impact?.skip_denial;
  if (run.state === "running") {
    const canPauseBefore = status === "pending" && !isItem && !run.holds.includes(address);
    const canSkip = isSkippable && (status === "pending" || (status === "running" && !isItem)) && !run.skips.includes(address);
    const pauseBefore = { label: "Pause before", title: `Pause before “${address}”?`, description: "It does not start until you resume the run." };
    const skip = { label: "Skip", title: `Skip “${address}”?`, description: skipDescription };
    return [
      canPauseBefore && renderDirectiveButton(run, { ...pauseBefore, directive: "pause-before", task: address }),
      canSkip && renderDirectiveButton(run, { ...skip, directive: "skip", task: address }),
    ];
  }
  const skipAndResume = { label: "Skip and resume", title: `Skip “${address}” and resume?`, description: skipDescription };
  return canResume(run) && [
    !task.in_item && status !== "pending" && renderRestartButton(run, plan, address, "Restart from here"),
    (isItem ? task.error : task.items_failed > 0) && renderRetryItemsButton(run, plan, address, isItem ? 1 : task.items_failed),
    isSkippable && !["success", "skipped"].includes(status) && renderResumeButton(run, plan, { ...skipAndResume, options: { skip: [address] } }),
  ];
}
