// The side panel of a run while no task is selected.

import { renderDefinitionList, renderSection, renderStatusIcon } from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatDuration, formatShortId, formatTimestamp, joinDetails } from "./formatting.js";
import { renderOutputFiles } from "./output_files.js";
import { renderResponses } from "./responses.js";
import { buildHref } from "./router.js";
import { renderExcerpt } from "./values.js";

function renderAttempts(run) {
  const rows = run.attempts.map(({ id, state, started_at: startedAt, duration_ms: durationMs }, index) =>
    h(
      "a.list-row",
      { key: id, href: buildHref("run", { id }) },
      renderStatusIcon(state),
      h("b", null, `Attempt ${index + 1}`),
      h("span.muted", null, joinDetails(formatShortId(id), formatTimestamp(startedAt), formatDuration(durationMs))),
    ),
  );
  return rows.length > 1 && renderSection("Attempts", h("div", null, rows));
}

export function renderRunPanel(run, { outputFiles, responses }, params) {
  const details = renderDefinitionList([
    ["ID", h("code", null, run.id)],
    ["Directory", run.cwd !== "." && h("code", null, run.cwd)],
    ["Models", run.models.join(", ")],
    ["Trace", formatCount(run.frames, "frame")],
  ]);
  return h(
    "aside.card.panel",
    { key: " run", "aria-label": "Run" }, // the space keeps the key distinct from every task address
    h("header.card-section", null, h("h2", null, "This run"), details, h("p.muted", null, "Select a task to see its input, output and activity.")),
    renderResponses(responses),
    run.inputs && renderSection("Inputs", renderExcerpt(run.inputs, { runId: run.id, title: "Inputs", query: { inputs: true } })),
    run.outputs && renderSection("Outputs", renderExcerpt(run.outputs, { runId: run.id, title: run.workflow, query: {} })),
    outputFiles && renderOutputFiles(run.id, outputFiles, params),
    renderAttempts(run),
  );
}
