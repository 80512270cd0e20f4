// The view of the project's triggers.

import { getJson } from "../api.js";
import { renderEmptyState, renderHeading, renderTable } from "../components.js";
import { h } from "../dom.js";
import { formatCount, formatNumber, formatTimestamp, joinDetails } from "../formatting.js";
import { renderMessage } from "../messages.js";
import { buildHref } from "../router.js";
import { renderDeliveryState, renderRunNowButton, renderSettingsError } from "../trigger_controls.js";

const POLL_INTERVAL_MS = 2000;
const COLUMNS = [["Trigger"], ["Next", "optional-column"], ["Last"], ["Action", "numeric"]];

function renderRow(trigger) {
  const { name, last, unfinished, waiting } = trigger;
  const nextTime = trigger.next.length > 0 && formatTimestamp(trigger.next[0]);
  return h(
    "tr",
    { key: name },
    h(
      "td",
      null,
      h("a.row-link", { href: buildHref("trigger", { name }) }, name),
      " ",
      h("span.muted.small", null, joinDetails(trigger.workflow, unfinished && `${formatNumber(unfinished)} unfinished`)),
      h("p.muted", null, h("code", null, trigger.source)),
      nextTime && h("p.muted.small.phone-only", null, `Next: ${nextTime}`),
      waiting && h("p.blocked-reason.clamped", null, "Waiting: ", renderMessage(waiting)),
    ),
    h("td.muted.optional-column", null, nextTime),
    h("td", null, last ? [renderDeliveryState(last.state), h("p.muted.small", null, formatTimestamp(last.time))] : h("span.muted", null, "Never")),
    h("td.numeric", null, renderRunNowButton(trigger, "compact")),
  );
}

export function createTriggersView() {
  return async () => {
    const { triggers, settings_error: settingsError } = await getJson("triggers");
    const emptyState = renderEmptyState("No triggers", "Declare a schedule, a webhook or a file pattern under ", h("code", null, "triggers"), " in ", h("code", null, "nika.yaml"), ".");
    return {
      title: "Triggers",
      pollIntervalMs: POLL_INTERVAL_MS,
      content: [
        renderHeading("Triggers", null, joinDetails(formatCount(triggers.length, "trigger"), "times are in your time zone")),
        renderSettingsError(settingsError),
        h("div.card.stacked-table", { key: "triggers" }, triggers.length ? renderTable(COLUMNS, triggers.map(renderRow)) : emptyState),
      ],
    };
  };
}
