// The view of one run.

import { buildRunPath, createCachedLoader, getJson, ignoreNotFound } from "../api.js";
import { parseOffset, renderDefinitionList, renderHeading, renderSegmentedControl, renderStatusBadge } from "../components.js";
import { h } from "../dom.js";
import { formatCount, formatDuration, formatShortId, formatSpend, formatState, formatTaskProgress, formatTimestamp } from "../formatting.js";
import { renderGraph } from "../graph.js";
import { loadOutputFiles } from "../output_files.js";
import { loadResponses } from "../responses.js";
import { buildHref } from "../router.js";
import { loadImpact, renderRunActions } from "../run_actions.js";
import { QUESTIONS_PER_PAGE, renderRunNotices } from "../run_notices.js";
import { renderRunPanel } from "../run_panel.js";
import { renderStatistics } from "../run_statistics.js";
import { loadTaskPanel, renderTaskPanel } from "../task_panel.js";
import { selectTask } from "../task_selection.js";
import { renderTimeline } from "../timeline.js";

const LIVE_POLL_INTERVAL_MS = 400;
const IDLE_POLL_INTERVAL_MS = 3000;

function buildGraphNode(task) {
  const annotation = task.reused ? "reused" : formatDuration(task.duration_ms);
  const isOutline = task.items_done === undefined;
  if (isOutline) return { ...task, note: task.items === null ? task.note : formatCount(task.items, "item"), annotation };
  const progress = task.items && task.status === "running" ? task.items_done / task.items : undefined;
  return { ...task, note: formatTaskProgress(task) || task.note, annotation, progress };
}

/** Returns the tasks in the order of the plan's graph, followed by those that it lacks. */
function sortTasks(tasksByName, plan) {
  const orderedNames = new Set([...(plan.graph?.nodes ?? []).map((node) => node.id), ...tasksByName.keys()]);
  return [...orderedNames].map((name) => tasksByName.get(name)).filter(Boolean);
}

function renderTasks(run, plan, tasks, selectedName, params) {
  const selection = { selectedName, onSelect: selectTask };
  return h(
    "section.card.sticky",
    null,
    h("div.toolbar", null, renderSegmentedControl("View", "show", params.show, [["", "Graph"], ["timeline", "Timeline"]])),
    params.show === "timeline" ? renderTimeline(run, tasks, selection, params) : renderGraph(tasks.map(buildGraphNode), plan.graph?.edges ?? [], selection, params),
  );
}

function renderRunHeading(run, plan) {
  const file = plan?.source === "gone" ? run.file : h("a", { href: buildHref("workflow", { file: run.file }) }, run.file);
  const subtitle = [file, ` · run ${formatShortId(run.id)} · ${formatTimestamp(run.attempts[0].started_at)}`];
  return renderHeading(run.workflow, h("span", { role: "status" }, renderStatusBadge(run.state)), subtitle, plan && renderRunActions(run, plan));
}

/** Renders the summary and outline of a long trace while the server indexes it. They are unverified, so it has no action. */
function renderIndexingPage(run, plan, outline, fraction, params) {
  const details = renderDefinitionList([
    ["Inputs", run.inputs && h("code", null, run.inputs.text, !run.inputs.whole && "…")],
    ["Duration", formatDuration(run.duration_ms)],
    ["Spend", run.spend && formatSpend(run.spend)],
  ]);
  const progress = h("label.field", null, "Reading the trace, and checking its chain", h("progress", { value: fraction }));
  const tasks = sortTasks(new Map(outline.tasks.map((task) => [task.name, task])), plan);
  const placeholder = h("aside.card.panel", { key: "placeholder" }, h("p.padded.muted", null, "Results and actions appear once the chain is checked."));
  const columns = h("div.columns", { key: "columns" }, renderTasks(run, plan, tasks, params.task, params), placeholder);
  return { title: run.workflow, pollIntervalMs: 1, content: [renderRunHeading(run), h("div.card.padded", null, details, progress), columns] };
}

/** Returns a function that calls `load` only if its key, which may be any JSON value, differs from the previous one. */
function createKeyedCache() {
  let entry;
  return async (keyValue, load) => {
    const key = JSON.stringify(keyValue);
    if (entry?.key !== key) entry = { key, value: await load() };
    return entry.value;
  };
}

export function createRunView({ id }) {
  const tasksByName = new Map(); // accumulated, because a live run's response has only the tasks that changed
  const loadPlan = createCachedLoader(buildRunPath(id, "plan"));
  const [cachePanel, cacheImpact, cacheFiles] = [createKeyedCache(), createKeyedCache(), createKeyedCache()];
  const [cacheOutline, cacheIndexingPlan] = [createKeyedCache(), createKeyedCache()];
  let plan, run;
  let hasBeenLive = false;

  async function loadPanel(params) {
    const loadTask = () => loadTaskPanel(id, params, { followsActivity: hasBeenLive }).catch(ignoreNotFound);
    const taskData = params.task && (await cachePanel([params, run.frames, run.state], loadTask));
    const responses = await loadResponses(run, taskData?.task?.address);
    if (!taskData) {
      const outputFiles = run.state !== "running" && (await cacheFiles([params.outputs], () => loadOutputFiles(id, params)));
      return { element: renderRunPanel(run, { outputFiles, responses }, params) };
    }
    const { address, root_task: rootTask } = taskData.task;
    const impact = await cacheImpact([address, plan.source], () => loadImpact(id, address));
    return { element: renderTaskPanel(run, plan, { ...taskData, impact, responses }, params), rootTask };
  }

  async function loadIndexingPage(fraction, params) {
    const summary = await getJson(buildRunPath(id, "summary"));
    const loadOutline = () => getJson(buildRunPath(id, "outline"));
    const [indexingPlan, outline] = await Promise.all([cacheIndexingPlan(id, loadPlan), cacheOutline(summary.state, loadOutline)]);
    return renderIndexingPage(summary, indexingPlan, outline, fraction, params);
  }

  return async (params) => {
    const { indexed } = run ? { indexed: 1 } : await getJson(buildRunPath(id, "progress"));
    if (indexed < 1) return loadIndexingPage(indexed, params);
    // A live run keeps executing the file that it parsed, so its plan is not reloaded.
    [run, plan] = await Promise.all([getJson(buildRunPath(id), { since: run?.frames }), run?.state === "running" ? plan : loadPlan()]);
    hasBeenLive ||= run.state === "running";
    for (const task of run.tasks) tasksByName.set(task.name, task);
    const panel = await loadPanel(params);
    const { questions } = params.questions ? await getJson(buildRunPath(id, "questions"), { offset: parseOffset(params.questions), limit: QUESTIONS_PER_PAGE }) : run;
    const tasks = sortTasks(tasksByName, plan);
    return {
      title: `${run.workflow} · ${formatState(run.state)}`,
      pollIntervalMs: run.state === "running" ? LIVE_POLL_INTERVAL_MS : run.resumed_by ? null : IDLE_POLL_INTERVAL_MS,
      content: [
        renderRunHeading(run, plan),
        renderRunNotices(run, plan, questions, params),
        renderStatistics(run, plan, tasks),
        h("div.columns", { key: "columns" }, renderTasks(run, plan, tasks, panel.rootTask, params), panel.element),
      ],
    };
  };
}
