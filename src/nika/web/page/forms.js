// Forms and dialogs. One gesture submits a form at most once.

import { renderButton, renderError } from "./components.js";
import { h, renderInto } from "./dom.js";
import { waitForView } from "./router.js";

const MOVED_BUTTON_DELAY_MS = 500;

/** The second click of a double-click may land on a button that the first one revealed, so it never submits. */
function ignoreRepeatedClick(event) {
  if (event.detail > 1) event.preventDefault();
}

/** A key that is held down repeats, and would submit again as soon as the form allows it. */
function ignoreRepeatedEnter(event) {
  if (event.key === "Enter" && event.repeat && event.target.tagName !== "TEXTAREA") event.preventDefault();
}

export function renderSubmitButton(label, properties) {
  return h("button.button", { type: "submit", class: "primary", onclick: ignoreRepeatedClick, ...properties }, label);
}

/** An error in the value of the field named `fieldName`. The form reveals that field, and focuses it. */
export class FieldError extends Error {
  constructor(fieldName, message) {
    super(message);
    this.fieldName = fieldName;
  }
}

function revealField(field) {
  field?.closest("details")?.setAttribute("open", "");
  field?.focus();
}

/**
 * A form that shows errors above its buttons. `onSubmit` gets its FormData.
 * The form is busy until the view shows the result, and takes no other submission meanwhile.
 */
export function renderForm(key, fields, buttons, onSubmit) {
  async function onsubmit(event) {
    event.preventDefault();
    const form = event.currentTarget;
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    const alert = form.querySelector(":scope > [role=alert]");
    renderInto(alert);
    try {
      await onSubmit(new FormData(form, event.submitter));
      await waitForView();
    } catch (error) {
      renderInto(alert, renderError(error));
      if (error instanceof FieldError) revealField(form.elements.namedItem(error.fieldName));
    } finally {
      form.ariaBusy = null;
    }
  }
  const alert = h("div", { role: "alert", "data-unmanaged": true });
  return h("form", { key, onsubmit, onkeydown: ignoreRepeatedEnter }, fields, alert, h("div.row.form-buttons", null, buttons));
}

/** Opens a modal dialog and returns it. It is removed when it closes, or when the route changes. */
export function openDialog(selector, title, ...content) {
  const dialog = h(selector, { "aria-label": title }, h("h2", null, title), content);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Opens a modal dialog, which closes once `onConfirm` succeeds and shows the error if it fails. */
function openConfirmDialog(title, content, confirmLabel, onConfirm) {
  const buttons = [renderSubmitButton(confirmLabel), renderButton("Cancel", () => dialog.close())];
  const form = renderForm(title, content, buttons, (formData) => onConfirm(formData).then(() => dialog.close()));
  const dialog = openDialog("dialog", title, form);
}

/** A button that opens a confirmation dialog. `description` is a text, or an async function that returns elements. */
export function renderDialogButton({ label, title, description, variant }, renderFields, onConfirm) {
  const onclick = async () => {
    const content = typeof description === "string" ? h("p", null, description) : await description().catch(renderError);
    if (!document.querySelector("dialog")) openConfirmDialog(title, [content, renderFields()], label, onConfirm);
  };
  return renderButton(label, onclick, variant);
}

/**
 * Opens a wide dialog with the content that `loadPage` resolves to. That function gets an offset, which is 0 at first,
 * and a callback that shows the page at another offset.
 */
export function openViewerDialog(title, actions, loadPage) {
  const body = h("div.stack", null, h("p.muted", null, "Loading…"));
  const dialog = openDialog("dialog.viewer", title, body, h("div.row", null, renderButton("Close", () => dialog.close()), actions));
  const showPage = async (offset) => renderInto(body, await loadPage(offset, showPage).catch(renderError));
  showPage(0);
}

/**
 * Calls `render`, and briefly disables the buttons of each form in `root` that this adds or moves. A click that was
 * aimed at what was there before then submits nothing.
 */
export function guardMovedButtons(root, render) {
  const measureRows = () => new Map([...root.querySelectorAll(".form-buttons")].map((row) => [row, row.getBoundingClientRect().top]));
  const previousTops = measureRows();
  render();
  for (const [row, top] of measureRows()) {
    if (Math.abs(top - previousTops.get(row)) < 1 || row.contains(document.activeElement)) continue;
    row.inert = true;
    setTimeout(() => (row.inert = false), MOVED_BUTTON_DELAY_MS);
  }
}
