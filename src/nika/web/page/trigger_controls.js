// What the list of triggers and the view of one trigger share: Run now, the state of a delivery, and notices.

import { postJson } from "./api.js";
import { renderNotice, renderStatusBadge } from "./components.js";
import { h } from "./dom.js";
import { renderDraftScope, restoreDrafts } from "./drafts.js";
import { renderField } from "./form_fields.js";
import { formatDollars, formatState } from "./formatting.js";
import { FieldError, renderDialogButton } from "./forms.js";
import { renderMessage } from "./messages.js";
import { navigateTo } from "./router.js";

// The states of a delivery that has no run, and the run state whose icon each takes.
const ICON_STATES = { queued: "pending", filtered: "skipped", refused: "failure" };

export const buildTriggerPath = (name, resource) => `triggers/${encodeURIComponent(name)}/${resource}`;

export const renderDeliveryState = (state) => renderStatusBadge(ICON_STATES[state] ?? state, formatState(state));

export const renderSettingsError = (message) =>
  message && renderNotice("failure", "settings", h("b", null, "The latest edit of the settings is not in force"), h("p.error", null, renderMessage(message)));

/** Each number keeps its source text, so that JavaScript does not round a 64-bit ID. */
function parseBody(text) {
  try {
    return JSON.parse(text, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));
  } catch (error) {
    throw new FieldError("body", `The body is not valid JSON: ${error.message}`);
  }
}

function renderPayloadFields({ name, kind, source }) {
  const bodyField = kind === "webhook" && renderField("body", "Body", { type: "object", description: "What the webhook's sender would post." });
  const pathField = kind === "files" && renderField("path", "File", { type: "string", description: `The path of a file, as for ${source}` }, true);
  const fields = h("div", null, renderDraftScope("div", `trigger ${name}`, bodyField, pathField));
  restoreDrafts(fields);
  return kind !== "schedule" && fields;
}

/** A button that asks for confirmation and the trigger's payload, queues a delivery, and opens the trigger's history. */
export function renderRunNowButton(trigger, variant) {
  const { name, workflow, max_cost_usd: costLimit } = trigger;
  const description = `This queues a run of ${workflow}${costLimit === null ? "" : `, with a cost limit of ${formatDollars(costLimit)}`}.`;
  async function fireTrigger(formData) {
    const [body, path] = ["body", "path"].map((field) => formData.get(field)?.trim() || undefined);
    await postJson(buildTriggerPath(name, "fire"), { body: body && parseBody(body), path });
    navigateTo("trigger", { name });
  }
  return renderDialogButton({ label: "Run now", title: `Run “${name}” now?`, description, variant }, () => renderPayloadFields(trigger), fireTrigger);
}
