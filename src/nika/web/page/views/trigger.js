// The view of one trigger: its definition, its next times and its deliveries.

import { getJson, postJson } from "../api.js";
import { parseOffset, renderDefinitionList, renderEmptyState, renderHeading, renderNotice, renderPagination, renderTable } from "../components.js";
import { h } from "../dom.js";
import { capitalize, formatDollars, formatNumber, formatShortId, formatTimestamp } from "../formatting.js";
import { renderDialogButton } from "../forms.js";
import { renderMessage } from "../messages.js";
import { buildHref } from "../router.js";
import { buildTriggerPath, renderDeliveryState, renderRunNowButton, renderSettingsError } from "../trigger_controls.js";

const ROWS_PER_PAGE = 50;
const POLL_INTERVAL_MS = 1000;
const COLUMNS = [["Delivery"], ["State"], ["Received"]];

function renderRow({ id, time, state, run, message }) {
  const label = `#${id}`;
  const title = run ? [h("a.row-link", { href: buildHref("run", { id: run }) }, label), " ", h("span.muted.small", null, `run ${formatShortId(run)}`)] : h("b", null, label);
  return h(
    "tr",
    { key: id },
    h("td", null, title, message && h("p.muted.small.message", null, renderMessage(message))),
    h("td", null, renderDeliveryState(state)),
    h("td.muted", null, formatTimestamp(time)),
  );
}

function renderDefinition(trigger) {
  const nextTimes = trigger.next.map((time) => h("li", null, h("time", { datetime: time }, formatTimestamp(time))));
  return renderDefinitionList([
    [capitalize(trigger.kind), h("code", null, trigger.source)],
    ["Workflow", h("a", { href: buildHref("workflow", { file: trigger.workflow }) }, trigger.workflow)],
    ["Cost limit", trigger.max_cost_usd !== null && `${formatDollars(trigger.max_cost_usd)} for each run`],
    ["Next times", nextTimes.length > 0 && h("ul", null, nextTimes, h("li.muted.small", null, "In your time zone"))],
    ["Unfinished", trigger.unfinished && formatNumber(trigger.unfinished)],
  ]);
}

function renderRetryButton(name) {
  const dialog = { label: "Retry refused", title: "Queue the refused deliveries again?", description: "Each starts a run, if the trigger now gives it valid inputs." };
  return renderDialogButton(dialog, () => null, () => postJson(buildTriggerPath(name, "retry"), {}));
}

export function createTriggerView({ name }) {
  return async (params) => {
    const offset = parseOffset(params.offset);
    const { deliveries, total } = await getJson(buildTriggerPath(name, "deliveries"), { offset, limit: ROWS_PER_PAGE });
    const { triggers, settings_error: settingsError } = await getJson("triggers");
    const trigger = triggers.find((candidate) => candidate.name === name);
    const hasRefusal = deliveries.some((delivery) => delivery.state === "refused");
    return {
      title: name,
      pollIntervalMs: POLL_INTERVAL_MS,
      content: trigger && [
        renderHeading(name, null, null, [hasRefusal && renderRetryButton(name), renderRunNowButton(trigger, "primary")]),
        renderSettingsError(settingsError),
        trigger.waiting && renderNotice("waiting", "waiting", h("b", null, "Deliveries are waiting"), h("p.error", null, renderMessage(trigger.waiting))),
        h("div.card.padded", { key: "definition" }, renderDefinition(trigger)),
        h("div.card.stacked-table", { key: "deliveries" }, deliveries.length ? renderTable(COLUMNS, deliveries.map(renderRow)) : renderEmptyState("No deliveries yet")),
        renderPagination("offset", offset, ROWS_PER_PAGE, total),
      ],
    };
  };
}
