// The form in which a person says whether each effect that a crash left in doubt happened.

import { renderNotice } from "./components.js";
import { h } from "./dom.js";
import { renderDraftScope } from "./drafts.js";
import { renderRadio } from "./form_fields.js";
import { formatNumber } from "./formatting.js";
import { renderForm, renderSubmitButton } from "./forms.js";
import { canResume, getWaits, resumeRun } from "./run_actions.js";
import { renderItemValue } from "./values.js";

const getFieldName = (task) => `effect ${task}`;

function renderEffect(run, { task, message, item_value: itemValue }) {
  const renderChoice = (value, label) => renderRadio(getFieldName(task), value, label, { required: true });
  return renderDraftScope(
    "fieldset.question",
    JSON.stringify([run.id, task]),
    h("legend", null, h("code", null, task), renderItemValue(itemValue), h("span.tag", { "data-risk": "high" }, "in doubt")),
    h("p.message", null, message),
    h("div.row", null, renderChoice("confirm", "It happened: continue after it"), renderChoice("retry", "It did not: do it again")),
  );
}

/** `retry_interrupted` applies to every unconfirmed effect, so it is sent only when the form shows all of them. */
export function renderInterruptedEffects(run) {
  const waits = getWaits(run, "doubt");
  if (!waits.length || !canResume(run)) return null;
  const hiddenCount = run.open_waits - run.waits.length;
  const hiddenNote = hiddenCount > 0 && h("p.muted", null, `${formatNumber(hiddenCount)} more are waiting. Nothing is repeated until you have seen them all.`);
  const form = renderForm(run.id, [waits.map((wait) => renderEffect(run, wait)), hiddenNote], renderSubmitButton("Continue"), (formData) => {
    const confirmedTasks = waits.map(({ task }) => task).filter((task) => formData.get(getFieldName(task)) === "confirm");
    return resumeRun(run, { confirm_interrupted: confirmedTasks, retry_interrupted: !hiddenCount && confirmedTasks.length < waits.length });
  });
  return renderNotice("interrupted", "interrupted effects", form);
}
