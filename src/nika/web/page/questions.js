// The forms for a run's open questions. A form is bound to one run ID, and a run can be resumed only once.

import { buildRunPath, getJson } from "./api.js";
import { renderLinkButton, renderNotice } from "./components.js";
import { h } from "./dom.js";
import { clearDraft, readDraft, removeDraft, renderDraftScope } from "./drafts.js";
import { readSchemaFields, renderRadio, renderSchemaFields, serializeSchemaFields } from "./form_fields.js";
import { renderForm, renderSubmitButton } from "./forms.js";
import { getWaits, renderRestartButton, resumeRun } from "./run_actions.js";
import { renderItemValue, renderQuestionMessage } from "./values.js";

const MAX_LISTED_FILES = 100; // the limit of a wait's `files`
const MAX_QUESTIONS_PER_REQUEST = 500;

/** A draft follows its question into later attempts of the run, as long as the question is the same. */
const getDraftKey = (run, question) => JSON.stringify([run.attempts[0].id, question.task, question.hash]);

const hasFields = (question) => Object.keys(question.schema?.properties ?? {}).length > 0;

// The space prevents the field from shadowing a property of its form element.
const getFieldName = (question) => `answer ${question.task}`;

function renderAnswerInputs(question, isOnlyQuestion) {
  const name = getFieldName(question);
  switch (question.mode) {
    case "confirm":
      return !isOnlyQuestion && h("div.row", null, renderRadio(name, "true", "Yes"), renderRadio(name, "false", "No"));
    case "choice":
      return h("div.row", null, question.choices.map((choice, index) => renderRadio(name, index, choice)));
    case "form":
      if (hasFields(question)) return renderSchemaFields(question.schema, `${name} `, { enforceRequired: isOnlyQuestion });
      return h("textarea.json", { name, rows: 3, "aria-label": "Answer, as JSON", placeholder: "{…}" });
    default:
      return h("textarea", { name, rows: 2, "aria-label": "Answer" });
  }
}

function renderQuestion(run, question, isOnlyQuestion) {
  const riskTag = question.risk && h("span.tag", { "data-risk": question.risk }, `${question.risk} risk`);
  const clearButton = !isOnlyQuestion && renderLinkButton("Clear", (event) => clearDraft(event.target.closest("[data-draft]")));
  return renderDraftScope(
    "fieldset.question",
    getDraftKey(run, question),
    h("legend", null, h("code", null, question.task), renderItemValue(question.item_value), riskTag, clearButton),
    renderQuestionMessage(question.message),
    renderAnswerInputs(question, isOnlyQuestion),
  );
}

/** Returns null if the question was left blank. For the only question, an empty text or form counts as an answer. */
function readAnswer(question, formData, isOnlyQuestion) {
  const name = getFieldName(question);
  if (question.mode === "form" && hasFields(question)) {
    const entries = readSchemaFields(question.schema, `${name} `, formData);
    return entries.length || isOnlyQuestion ? serializeSchemaFields(question.schema, entries) : null;
  }
  const text = formData.get(name) ?? null;
  if (question.mode === "confirm") return text;
  if (question.mode === "choice") return text && question.choices[text];
  return text || isOnlyQuestion ? text.replaceAll("\r\n", "\n") : null;
}

function renderYesNoButtons(question, yesLabel, yesVariant) {
  const name = getFieldName(question);
  return [renderSubmitButton(yesLabel, { name, value: "true", class: yesVariant }), renderSubmitButton("No", { name, value: "false", class: null })];
}

/** Returns a pair of question and answer, or null, for each open question of `run` that is not among `shownQuestions`. */
async function readOtherPages(run, shownQuestions) {
  const excludedTasks = new Set([...shownQuestions, ...getWaits(run, "stale")].map(({ task }) => task));
  const questions = [];
  for (let offset = 0; offset < run.open_questions; offset += MAX_QUESTIONS_PER_REQUEST) {
    questions.push(...(await getJson(buildRunPath(run.id, "questions"), { offset, limit: MAX_QUESTIONS_PER_REQUEST })).questions);
  }
  const readFields = (question) => new Map(Object.entries(readDraft(getDraftKey(run, question)) ?? {}));
  return questions.filter(({ task }) => !excludedTasks.has(task)).map((question) => [question, readAnswer(question, readFields(question), false)]);
}

/** A choice is made anew if its question is asked again. Typed text stays, since a stale answer must be sent again. */
async function sendAnswers(run, entries, options) {
  await resumeRun(run, { answers: Object.fromEntries(entries.map(([{ task }, answer]) => [task, answer])), ...options });
  for (const [question] of entries) if (["confirm", "choice"].includes(question.mode)) removeDraft(getDraftKey(run, question));
}

/** With `hasOtherPages`, the form also sends what was entered for the run's other questions. */
export function renderQuestionsForm(run, questions, { hasOtherPages = false } = {}) {
  const isOnlyQuestion = run.open_questions === 1;
  const hint = `${hasOtherPages ? "Your answers on all pages are sent. " : ""}What you leave blank stays open.`;
  const buttons =
    isOnlyQuestion && questions[0].mode === "confirm"
      ? renderYesNoButtons(questions[0], "Yes", "primary")
      : [renderSubmitButton(isOnlyQuestion ? "Send answer" : "Send answers"), !isOnlyQuestion && h("span.muted.small", null, hint)];
  const note = run.state === "running" && h("span.muted.small", null, "The run accepts an answer once its calls in flight have finished.");
  const fieldsets = questions.map((question) => renderQuestion(run, question, isOnlyQuestion));
  const key = isOnlyQuestion ? getDraftKey(run, questions[0]) : run.id;
  return renderForm(key, fieldsets, [buttons, note], async (formData) => {
    const shownEntries = questions.map((question) => [question, readAnswer(question, formData, isOnlyQuestion)]);
    const otherEntries = hasOtherPages ? await readOtherPages(run, questions) : [];
    const entries = [...shownEntries, ...otherEntries].filter(([, answer]) => answer !== null);
    if (!entries.length) throw new Error("Give an answer first.");
    await sendAnswers(run, entries);
  });
}

/** A question whose files changed after it was asked. It has its own form, so `accept_changes` covers no other answer. */
export function renderStaleQuestion(run, plan, question, wait) {
  const explanation = [
    h("p", null, h("b", null, "These files changed after this question was asked, so no answer has been applied.")),
    h("ul.changed-files", { "aria-label": "Changed files", tabindex: 0 }, wait.files.map((file) => h("li", null, h("code", null, file)))),
    wait.files.length >= MAX_LISTED_FILES && h("p.muted.small", null, `Only the first ${MAX_LISTED_FILES} are listed.`),
  ];
  const buttons = [
    wait.from_task && renderRestartButton(run, plan, wait.from_task, `Restart from ${wait.from_task}`, "primary"),
    question.mode === "confirm"
      ? renderYesNoButtons(question, "Yes, and accept the changes", null)
      : renderSubmitButton("Send answer, and accept the changes", { class: null }),
  ];
  const form = renderForm(run.id, [explanation, renderQuestion(run, question, true)], buttons, async (formData) => {
    const answer = readAnswer(question, formData, true);
    if (answer === null) throw new Error("Give an answer first.");
    const isRejection = question.mode === "confirm" && answer === "false";
    await sendAnswers(run, [[question, answer]], { accept_changes: !isRejection });
  });
  return renderNotice("interrupted", `stale ${question.task}`, form);
}
