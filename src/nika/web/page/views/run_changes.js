// The view of the files that a run created, modified and deleted, with their diffs and Undo.

import { buildRunPath, getJson, saveBlob } from "../api.js";
import { parseOffset, renderButton, renderEmptyState, renderHeading, renderLinkButton, renderNotice, renderPagination, renderSearchBox, renderSegmentedControl } from "../components.js";
import { renderDiff } from "../diff.js";
import { h } from "../dom.js";
import { capitalize, formatCount, formatNumber, formatShortId } from "../formatting.js";
import { openViewerDialog } from "../forms.js";
import { buildHref } from "../router.js";
import { BLOCKED_REASONS, countUndoable, renderUndoButton, renderUndoResult, sumCounts } from "../undo.js";
import { renderTextPage } from "../values.js";

const FILES_PER_PAGE = 20;
const LIVE_POLL_INTERVAL_MS = 2000;

const loadDiff = async (runId, path) => (await getJson(buildRunPath(runId, "diff"), { path })).diff;

function openDiffDialog(runId, path) {
  let text;
  openViewerDialog(path, null, async (offset, onSelect) => {
    text ??= await loadDiff(runId, path);
    return renderTextPage({ text, json: true }, offset, onSelect);
  });
}

function renderFileDiff(runId, { path, diff, is_binary: isBinary, renamed_from: renamedFrom }) {
  if (isBinary) return h("p.muted", null, "A binary file.");
  if (renamedFrom) return h("p.muted", null, "Renamed from ", h("code", null, renamedFrom), ".");
  if (!diff.text) return h("p.muted", null, "Renamed.");
  return [
    h("pre.value.json", { tabindex: 0, role: "region", "aria-label": `Diff of ${path}` }, renderDiff(diff.text)),
    !diff.whole && h("p.muted.small", null, "Only a part is shown. ", renderLinkButton("Show all", () => openDiffDialog(runId, path))),
  ];
}

function renderFile(runId, file, undoButton) {
  const { path, added, removed, undo_status: status } = file;
  const lineCounts = [added > 0 && h("span.added", null, `+${formatNumber(added)}`), removed > 0 && h("span.removed", null, `−${formatNumber(removed)}`)];
  const title = h("div.row", null, h("h2", null, h("code", null, path)), h("span.tag", null, capitalize(file.change)), lineCounts);
  return h(
    "section.card.padded.changed-file",
    { key: path, "aria-label": path },
    h("div.row.space-between.nowrap", null, title, status === "restored" ? h("span.tag", null, "Undone") : undoButton),
    Object.hasOwn(BLOCKED_REASONS, status) && h("p.blocked-reason", null, `This file ${BLOCKED_REASONS[status]}.`),
    renderFileDiff(runId, file),
  );
}

function renderUndoNotice({ running, undo_counts: counts }) {
  if (running) return renderNotice("running", "running", "The run is still running, so these are its changes so far. They can be undone once it has ended or paused.");
  if (counts.conflict) return renderNotice("waiting", "conflict", `${formatCount(counts.conflict, "file")} changed again after the run. Undo asks before it replaces a later change.`);
  return counts.restored > 0 && !countUndoable(counts) && renderNotice("skipped", "undone", "Nothing is left to undo. The diffs show what the run did.");
}

export function createRunChangesView({ id }) {
  let undoResult;
  const onUndone = (result) => (undoResult = result);

  return async (params) => {
    const offset = parseOffset(params.offset);
    const query = { search: params.search, blocked: params.blocked, diffs: true, undo: true, offset, limit: FILES_PER_PAGE };
    const [run, changes] = await Promise.all([getJson(buildRunPath(id, "summary")), getJson(buildRunPath(id, "changes"), query)]);
    const { files, total, running, undo_counts: counts } = changes;
    const [fileCount, blockedCount] = [counts, BLOCKED_REASONS].map((statuses) => sumCounts(counts, Object.keys(statuses)));
    const renderUndo = (paths, pathCounts) => !running && countUndoable(pathCounts) > 0 && renderUndoButton(id, paths, onUndone);
    const subtitle = [h("a", { href: buildHref("run", { id }) }, `${run.workflow} · run ${formatShortId(id)}`), ` · ${formatCount(fileCount, "file")}`];
    const downloadButton = renderButton("Download the diff", async () => saveBlob(new Blob([await loadDiff(id)]), `${formatShortId(id)}.diff`));
    const blockedOptions = [["", "All"], ["true", `Blocked (${formatNumber(blockedCount)})`]];
    const filters = [
      renderSearchBox("Find a path", "search", params.search, { offset: null }),
      (blockedCount > 0 || params.blocked) && renderSegmentedControl("Files", "blocked", params.blocked, blockedOptions, { offset: null }),
    ];
    return {
      title: `${run.workflow} · File changes`,
      pollIntervalMs: running ? LIVE_POLL_INTERVAL_MS : null, // each request reads every changed file
      content: [
        renderHeading("File changes", null, subtitle, fileCount > 0 && [downloadButton, renderUndo([], counts)]),
        h("div.stack", { key: "notices", role: "status" }, undoResult && renderUndoResult(undoResult), renderUndoNotice(changes)),
        fileCount > 0 && h("div.row.space-between", { key: "filters" }, h("div.row", null, filters), renderPagination("offset", offset, FILES_PER_PAGE, total)),
        files.map((file) => renderFile(id, file, renderUndo([file.path, file.renamed_from].filter(Boolean), { [file.undo_status]: 1 }))),
        !files.length && h("div.card", null, renderEmptyState(fileCount ? "No matching files" : "This run changed no files")),
        renderPagination("offset", offset, FILES_PER_PAGE, total),
      ],
    };
  };
}
