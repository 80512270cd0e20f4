// The files that a run wrote, each of which opens in a dialog.

import { buildRunPath, downloadFile, getBlob, getJson } from "./api.js";
import { parseOffset, renderButton, renderLinkButton, renderPagination, renderSection } from "./components.js";
import { h } from "./dom.js";
import { formatNumber } from "./formatting.js";
import { openViewerDialog } from "./forms.js";
import { renderTextPage } from "./values.js";

const FILES_PER_PAGE = 10;

/** Resolves to the text of `blob`, or to null if it is not UTF-8 text. */
async function decodeText(blob) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(await blob.arrayBuffer());
    return text.includes("\0") ? null : text;
  } catch {
    return null;
  }
}

/** Shows the current content of the file `path`, which the run `runId` wrote. It is never interpreted as markup. */
export function openFileDialog(runId, path) {
  const resource = buildRunPath(runId, "file");
  const downloadButton = renderButton("Download", () => downloadFile(resource, { path }, path.split("/").at(-1)));
  let blob, text;
  openViewerDialog(path, downloadButton, async (offset, onSelect) => {
    blob ??= await getBlob(resource, { path });
    text ??= await decodeText(blob);
    return text === null ? h("p", null, `${formatNumber(blob.size)} bytes of binary data.`) : renderTextPage({ text, json: true }, offset, onSelect);
  });
}

export const loadOutputFiles = (runId, params) => getJson(buildRunPath(runId, "files"), { offset: parseOffset(params.outputs), limit: FILES_PER_PAGE });

export function renderOutputFiles(runId, { files, total }, params) {
  const rows = files.map((path) => h("li", { key: path }, renderLinkButton(path, () => openFileDialog(runId, path))));
  return total > 0 && renderSection("Output files", h("ul", null, rows), renderPagination("outputs", parseOffset(params.outputs), FILES_PER_PAGE, total));
}
