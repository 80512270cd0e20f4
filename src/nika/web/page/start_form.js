// The form that starts a workflow.

import { buildRunPath, getJson, postJson } from "./api.js";
import { renderLinkButton } from "./components.js";
import { h } from "./dom.js";
import { clearDraft, readDraft, renderDraftScope, writeDraft } from "./drafts.js";
import { COST_LIMIT_FIELD, readCostLimit, readSchemaFields, renderCostLimitField, renderField, renderRadio, renderSchemaFields } from "./form_fields.js";
import { renderForm, renderSubmitButton } from "./forms.js";
import { navigateTo } from "./router.js";

const INPUT_PREFIX = "input ";

/** Servers of different projects may use the same origin, so the key has the project's path. */
const getDraftKey = (workflow, params) => JSON.stringify([workflow.directories[0].path, workflow.file, params.again]);

/** With the route parameter `again`, makes the options of that run the form's draft. Other drafts are left alone. */
export async function loadPreviousOptions(workflow, params) {
  const key = getDraftKey(workflow, params);
  if (!params.again || readDraft(key)) return;
  const { variables, model, cwd, max_cost_usd: costLimit } = await getJson(buildRunPath(params.again, "options"));
  const inputs = Object.entries(variables).map(([name, text]) => [INPUT_PREFIX + name, text]);
  writeDraft(key, { ...Object.fromEntries(inputs), cwd, model: model ?? "", [COST_LIMIT_FIELD]: String(costLimit ?? "") });
}

function renderWorkingDirectory({ directories, suggested_cwd: suggestedCwd }) {
  if (directories.length === 1) return h("p.muted.small", null, "Working directory: ", h("code", null, directories[0].path));
  const choices = directories.map(({ cwd, path }) => renderRadio("cwd", cwd, h("code", null, path), { required: true, checked: cwd === suggestedCwd }));
  return h(
    "fieldset.field",
    { key: "cwd" },
    h("legend", null, h("b", null, "Working directory"), !suggestedCwd && h("span.muted.small", null, " required")),
    choices,
    h("span.muted.small", null, "The workflow's relative paths start there, and only that directory's nika.yaml applies."),
  );
}

export function renderStartForm(workflow, params) {
  const { file, inputs, needs_model: needsModel } = workflow;
  const description = "As provider/name. It replaces the default model, in child workflows too. A task that names its own model keeps it.";
  const modelField = renderField("model", "Model", { type: "string", description }, needsModel);
  const options = h("details", null, h("summary", null, "Options"), !needsModel && modelField, renderCostLimitField());
  const draftKey = getDraftKey(workflow, params);
  const fields = renderDraftScope("div.stack.large-gap", draftKey, renderSchemaFields(inputs, INPUT_PREFIX), needsModel && modelField, renderWorkingDirectory(workflow), options);
  const clearButton = renderLinkButton("Clear", (event) => clearDraft(event.target.form.querySelector("[data-draft]")));
  return renderForm(file, fields, [renderSubmitButton("Start run"), clearButton], async (formData) => {
    const variables = Object.fromEntries(readSchemaFields(inputs, INPUT_PREFIX, formData));
    const runOptions = { cwd: formData.get("cwd") ?? undefined, model: formData.get("model").trim() || null, max_cost_usd: readCostLimit(formData) };
    navigateTo("run", await postJson("runs", { file, variables, ...runOptions }));
  });
}
