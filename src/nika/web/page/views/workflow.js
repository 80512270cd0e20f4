// The view of one workflow: its graph, its audit, its source, and the form that starts it.

import { createCachedLoader, getJson } from "../api.js";
import {
  parseOffset,
  renderDefinitionList,
  renderHeading,
  renderPagination,
  renderSection,
  renderSegmentedControl,
  renderStatusIcon,
} from "../components.js";
import { h } from "../dom.js";
import { capitalize, formatDollars, formatDuration, joinDetails } from "../formatting.js";
import { buildNeighbourRows, renderGraph } from "../graph.js";
import { renderMessage } from "../messages.js";
import { buildHref, updateParams } from "../router.js";
import { loadPreviousOptions, renderStartForm } from "../start_form.js";
import { renderRunsTable } from "./runs.js";
import { renderAuditBadge } from "./workflows.js";

const FINDINGS_PER_PAGE = 50;
const MAX_RECENT_RUNS = 5;
const MAX_QUOTED_CHARACTERS = 300;
const POLL_INTERVAL_MS = 3000;
const ICON_STATE_BY_VERDICT = { holds: "success", open: "interrupted", fails: "failure" };

const selectTask = (task) => updateParams({ task });
const formatConcernName = (name) => (name === "MCP" ? name : capitalize(name.toLowerCase()));
const formatAction = (node) => joinDetails(node.verb, node.tool ?? node.workflow ?? node.model);

/** An error has a `code`, and a hint has a `rule`. */
function renderFinding(finding, auditedFile, sourceLines) {
  const isInOtherFile = finding.code && finding.file !== auditedFile;
  const location = joinDetails(isInOtherFile && finding.file, `line ${finding.line}`);
  const sourceLine = !isInOtherFile && sourceLines[finding.line - 1]?.trim().slice(0, MAX_QUOTED_CHARACTERS);
  const content = h(
    "div.stack",
    null,
    h("p", null, h("code", null, finding.code ?? finding.rule), " ", h("span.muted.small", null, location)),
    h("p", null, renderMessage(finding.detail)),
    sourceLine && h("pre.value.json", null, sourceLine),
    finding.fix && h("p.muted", null, renderMessage(finding.fix)),
  );
  return h("li", null, renderStatusIcon(finding.code ? "failure" : "interrupted"), content);
}

function renderFindings({ audit, source }, params) {
  const findings = [...audit.errors, ...audit.hints];
  if (!findings.length) return null;
  const sourceLines = source.split("\n");
  const offset = parseOffset(params.findings);
  const rows = findings.slice(offset, offset + FINDINGS_PER_PAGE).map((finding) => renderFinding(finding, audit.file, sourceLines));
  return renderSection("Findings", h("ul.findings", null, rows), renderPagination("findings", offset, FINDINGS_PER_PAGE, findings.length));
}

function renderAudit(workflow, params) {
  const rows = workflow.concerns.map(({ name, verdict, fact }) =>
    h("li", null, renderStatusIcon(ICON_STATE_BY_VERDICT[verdict]), h("b", null, formatConcernName(name)), h("span", null, renderMessage(fact))),
  );
  return h("section.card", { key: "audit", "aria-label": "Audit" }, renderFindings(workflow, params), renderSection("Audit", h("ul.concerns", null, rows)));
}

function renderTaskDetails(node, edges) {
  const details = renderDefinitionList([
    ["Action", formatAction(node)],
    ["When", node.when && h("code", null, node.when)],
    ["For each", node.fan_out && (node.fan_out.kind === "list" ? `of ${node.fan_out.count} items` : "item of a list that is known at run time")],
    ["Attempts", node.retry_max_attempts && `at most ${node.retry_max_attempts}`],
    ["Timeout", node.timeout_ms && formatDuration(node.timeout_ms)],
    ["On error", node.on_error],
    ["Cost", node.cost_interval && `at most ${formatDollars(node.cost_interval[1])}`],
    ["Permits", node.permits.join(", ")],
    ...buildNeighbourRows(node.id, edges, selectTask),
  ]);
  return h("div.card-section", { key: "task details" }, h("h2", null, node.id), details);
}

function renderSource(source) {
  const lineNumbers = source.trimEnd().split("\n").map((_, index) => index + 1);
  return h("pre.source", { tabindex: 0 }, h("span.muted", { "aria-hidden": "true" }, lineNumbers.join("\n")), h("span", null, source));
}

function renderWorkflowGraph({ nodes, edges }, params) {
  const selectedNode = nodes.find((node) => node.id === params.task);
  const graphNodes = nodes.map((node) => ({
    name: node.id,
    note: formatAction(node),
    annotation: joinDetails(node.fan_out && "each", node.when && "if", node.kind === "finally" && "clean-up"),
  }));
  return [renderGraph(graphNodes, edges, { selectedName: params.task, onSelect: selectTask }, params), selectedNode && renderTaskDetails(selectedNode, edges)];
}

function renderDefinition({ graph, source }, params) {
  return h(
    "section.card",
    null,
    graph && h("div.toolbar", null, renderSegmentedControl("View", "show", params.show, [["", "Graph"], ["source", "Source"]])),
    graph && params.show !== "source" ? renderWorkflowGraph(graph, params) : renderSource(source),
  );
}

function renderRecentRuns(file, { runs, total }) {
  const allRunsLink = total > runs.length && h("p.card-section", null, h("a", { href: buildHref("runs", { file }) }, "All its runs"));
  return runs.length > 0 && h("section.card.compact-table", { "aria-label": "Recent runs" }, renderRunsTable(runs), allRunsLink);
}

export function createWorkflowView({ file = "" }) {
  const loadWorkflow = createCachedLoader(`workflows/${file.split("/").map(encodeURIComponent).join("/")}`);

  return async (params) => {
    const workflow = await loadWorkflow();
    const recentRuns = await getJson("runs", { file: workflow.file, latest: true, limit: MAX_RECENT_RUNS });
    await loadPreviousOptions(workflow, params);
    const audit = renderAudit(workflow, params);
    const startCard = workflow.valid && h("section.card", { key: "start" }, renderSection("Start", renderStartForm(workflow, params)));
    return {
      title: workflow.name || file,
      pollIntervalMs: POLL_INTERVAL_MS,
      content: [
        renderHeading(workflow.name || file, renderAuditBadge(workflow), joinDetails(workflow.file, workflow.description)),
        h(
          "div.columns.sidebar-first",
          null,
          h("div.stack.large-gap", null, renderDefinition(workflow, params), workflow.valid && audit),
          h("div.stack.large-gap", null, startCard || audit, renderRecentRuns(workflow.file, recentRuns)),
        ),
      ],
    };
  };
}
