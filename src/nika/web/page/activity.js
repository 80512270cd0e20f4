// Renders a task's trace events: attempts, calls, agent turns and logs.

import { buildRunPath, getJson } from "./api.js";
import { parseOffset, renderError, renderPageButtons, renderSection, renderSegmentedControl } from "./components.js";
import { h } from "./dom.js";
import { capitalize, formatDuration, formatSpend, joinDetails } from "./formatting.js";
import { renderMessage } from "./messages.js";
import { updateParams } from "./router.js";
import { renderExcerpt, renderQuestionMessage } from "./values.js";

const EVENTS_PER_PAGE = 30;
const EVENT_KINDS_BY_FILTER = {
  calls: "agent_budget_checkpoint,effect_started,model_replied,tool_invoked,process_ended",
  attempts: "task_started,task_retrying,task_recovered,item_failed,task_failed,task_completed",
  logs: "task_logged,event_emitted",
};

/** Renders the excerpt in `event[field]`. `query` locates its whole value, if that is not the field itself. */
function renderValue(event, field, excerpt = event[field], query = { field }) {
  const source = { runId: event.run, title: `Frame ${event.frame}`, query: { frame: event.frame, ...query } };
  return excerpt && excerpt.text !== "null" && renderExcerpt(excerpt, source);
}

const renderCollapsed = (title, content) => content && h("details", null, h("summary", null, title), content);
const renderDenialReason = (event) => event.why && h("p.error", null, renderMessage(event.why));

// Each function returns the event's title, followed by its content.
const RENDERERS_BY_KIND = {
  task_started: () => ["Started"],
  task_completed: () => ["Succeeded"],
  task_failed: () => ["Failed"],
  task_skipped: () => ["Skipped"],
  task_cancelled: () => ["Cancelled"],
  task_cache_hit: () => ["Reused an earlier result"],
  task_recovered: () => ["Recovered from an error"],
  task_waiting: (event) => [joinDetails("Suspended until a resume", event.reason)],
  task_retrying: (event) => [`Attempt ${event.attempt} failed; retrying after ${formatDuration(event.delay_ms)}`],
  task_logged: (event) => [`Log · ${event.level}`, renderValue(event, "message"), renderValue(event, "data")],
  event_emitted: (event) => ["Event", renderValue(event, "data")],
  item_completed: (event) => [event.status === "success" ? "Succeeded" : capitalize(event.status)],
  items_replayed: () => ["Reused the earlier results of some items"],
  item_failed: () => ["Failed"],
  iteration_ended: (event) => [`Iteration ${event.iteration}: ${event.status}`, renderCollapsed("Output", renderValue(event, "value"))],
  effect_started: (event) => [
    event.model || event.tool ? `Called ${event.model ?? event.tool}` : "Ran a command",
    renderCollapsed(event.model ? "Prompt" : "Arguments", renderValue(event, "input")),
  ],
  model_replied: (event) => [
    joinDetails(event.error ? "The model call failed" : "The model responded", event.spend && formatSpend(event.spend)),
    event.value?.text && renderValue(event, "value"),
    event.calls?.map((call, index) => renderCollapsed(`Requests ${call.name}`, renderValue(event, "calls", call.args, { call: index }))),
  ],
  tool_invoked: (event) => [
    `${event.tool} ${event.error ? "failed" : "returned"}`,
    renderCollapsed("Arguments", renderValue(event, "input")),
    renderCollapsed("Result", renderValue(event, "value")),
  ],
  process_ended: (event) => ["The command exited", renderCollapsed("Result", renderValue(event, "value")), renderCollapsed("Network", renderValue(event, "data"))],
  call_overruled: () => ["A supervisor or a deadline ended this call"],
  effect_confirmed: (event) => [`${event.confirmed_by} confirmed that the effect happened`],
  workflow_call_failed: () => ["The child workflow failed"],
  tools_listed: () => ["Listed the servers' tools"],
  agent_tools_selected: (event) => ["Available tools", h("p.muted", null, event.tools.join(", ") || "none")],
  agent_budget_checkpoint: (event) => [`Turn ${event.turn}`],
  agent_nudge: (event) => [joinDetails("Nudged", event.reason)],
  permit_checked: (event) => [`Denied ${event.gate}`, renderDenialReason(event)],
  question_opened: (event) => ["Asked a question", renderCollapsed("Message", renderQuestionMessage(event.question.message))],
  question_answered: (event) => [`Answered by ${event.by}`, renderValue(event, "value")],
  run_controlled: (event) => [`${event.by} requested: ${event.directive}`, renderDenialReason(event)],
  supervisor_directive: (event) => [`Supervisor ${event.supervisor}: ${event.directive}`, renderDenialReason(event)],
};

function renderEvent(event, showItemIndex) {
  const kind = event.base_kind;
  const [title, ...content] = Object.hasOwn(RENDERERS_BY_KIND, kind) ? RENDERERS_BY_KIND[kind](event) : [capitalize(kind.replaceAll("_", " "))];
  const itemTag = showItemIndex && event.item !== undefined && h("span.tag", null, `item ${event.item}`);
  return h(
    "li",
    { key: `${event.run} ${event.frame}`, "data-kind": kind, class: event.error || event.decision === "deny" ? "failed" : null },
    h("div.row.space-between.nowrap", null, h("span.title", null, itemTag, title), h("span.muted.small.numeric", null, formatDuration(event.at_ms))),
    content,
    event.error && renderError(event.error),
  );
}

/** With `follows`, and unless the user has turned to another page, this fetches the latest events. */
export function loadActivity(runId, { task, item, kinds, events }, follows) {
  const page = follows && events === undefined ? { tail: true } : { offset: parseOffset(events) };
  const query = { task, item, kinds: EVENT_KINDS_BY_FILTER[kinds], all_attempts: true, ...page, limit: EVENTS_PER_PAGE };
  return getJson(buildRunPath(runId, "events"), query);
}

function renderEventList(run, events, showItemIndex) {
  const renderAttempt = ([runId, attemptEvents]) => [
    run.attempts.length > 1 && h("p.muted.small", { key: `title ${runId}` }, `Attempt ${run.attempts.findIndex(({ id }) => id === runId) + 1} of the run`),
    h("ol.activity", { key: runId }, attemptEvents.map((event) => renderEvent(event, showItemIndex))),
  ];
  return events.length ? [...Map.groupBy(events, (event) => event.run)].map(renderAttempt) : h("p.muted", null, "No events.");
}

/** While the run is live, the last page follows its new events. */
export function renderActivity(run, task, { events, offset, total }, params) {
  const options = [["", "All"], ["calls", task.turns ? "Turns" : "Calls"], ["attempts", "Attempts"], ["logs", "Logs"]];
  const selectPage = (target) => updateParams({ events: run.state === "running" && target + EVENTS_PER_PAGE >= total ? null : target });
  return renderSection(
    "Activity",
    renderSegmentedControl("Activity by kind", "kinds", params.kinds, options, { events: null }),
    renderEventList(run, events, !params.item),
    renderPageButtons("events", offset, EVENTS_PER_PAGE, total, selectPage),
  );
}
