// The button that undoes a run's file changes, and the descriptions of what blocks an undo and of what one did.

import { buildRunPath, getJson, postJson } from "./api.js";
import { renderNotice } from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatNumber } from "./formatting.js";
import { renderDialogButton } from "./forms.js";
import { refreshView } from "./router.js";

const MAX_LISTED_FILES = 20;

/** By `undo_status`, why an undo does not simply restore a file. */
export const BLOCKED_REASONS = {
  conflict: "changed again after the run wrote it",
  uncertain: "may have been changed by another run or program",
  not_stored: "cannot be restored: it was too large to store, or unreadable",
  repository: "is git's own directory, which is left as it is",
};

export const sumCounts = (counts, statuses) => statuses.reduce((sum, status) => sum + (counts[status] ?? 0), 0);

/** Returns how many files an undo can restore, if it is forced. */
export const countUndoable = (counts) => sumCounts(counts, ["restorable", "conflict", "uncertain"]);

/** `files` are the first of the `total` blocked files, and `counts` are those of all files by `undo_status`. */
function describeUndo({ files, total, undo_counts: counts }) {
  const rows = files.map((file) => h("li", null, h("code", null, file.path), ` ${BLOCKED_REASONS[file.undo_status]}.`));
  const forcedCount = sumCounts(counts, ["conflict", "uncertain"]);
  const forceCheckbox = h("input", { type: "checkbox", name: "force", required: Boolean(counts.conflict) });
  const summary = counts.restorable && `This restores ${formatCount(counts.restorable, "file")} to the state before the run. `;
  return [
    h("p", null, summary, "A copy is kept of each file that is replaced or removed."),
    total > 0 && h("ul.changed-files", null, rows, total > rows.length && h("li", null, `And ${formatNumber(total - rows.length)} more.`)),
    counts.conflict && h("p", null, "That blocks this undo, unless you choose to replace the later changes."),
    forcedCount > 0 && h("label.option", null, forceCheckbox, `Restore ${formatCount(forcedCount, "blocked file")} anyway`),
  ];
}

/** A button that undoes the changes at `paths`, or all if that is empty. `onUndone` gets the API's result. */
export function renderUndoButton(runId, paths, onUndone) {
  async function description() {
    const query = { undo: true, blocked: true, path: paths[0], limit: MAX_LISTED_FILES };
    return describeUndo(await getJson(buildRunPath(runId, "changes"), query));
  }
  async function sendUndo(formData) {
    try {
      onUndone(await postJson(buildRunPath(runId, "undo"), { paths, force: formData.has("force") }));
    } catch (error) {
      refreshView(); // an incomplete undo has restored some files
      throw error;
    }
  }
  const dialog = paths.length
    ? { label: "Undo", title: `Undo the change to “${paths[0]}”?`, variant: "compact" }
    : { label: "Undo all", title: "Undo this run's file changes?", variant: "danger" };
  return renderDialogButton({ ...dialog, description }, () => null, sendUndo);
}

export function renderUndoResult({ restored, backup_directory: backupDirectory, repositories }) {
  return renderNotice(
    "success",
    "undo result",
    h("p", null, `Restored ${formatCount(restored.length, "file")}.`, backupDirectory && [" What was replaced is in ", h("code", null, backupDirectory), "."]),
    repositories.map((path) => h("p", null, h("code", null, path), " was left as it is, with the run's commits.")),
  );
}
