// Renders unified diffs, alone or within other text.

import { h } from "./dom.js";

const DIFF_START_PATTERN = /diff --git .*\n|(?:^|(?<=\s))--- .*\n\+\+\+ .*\n@@ |^@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@/m;
const HUNK_HEADER_PATTERN = /^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@/;
const FILE_HEADER_PATTERN = /^(diff |index |--- |\+\+\+ )/;
const KIND_BY_PREFIX = { "+": "added", "-": "removed" };

/** Yields the kind and the text of each line. A hunk's line counts tell the removed line `-- x` from a file header. */
function* classifyLines(text) {
  let oldCount = 0;
  let newCount = 0;
  for (const line of text.split(/(?<=\n)/)) {
    const hunk = line.match(HUNK_HEADER_PATTERN);
    if (hunk) {
      [oldCount, newCount] = [Number(hunk[1] ?? 1), Number(hunk[2] ?? 1)];
      yield ["hunk", line];
    } else if (oldCount <= 0 && newCount <= 0 && FILE_HEADER_PATTERN.test(line)) {
      yield ["header", line];
    } else {
      const kind = KIND_BY_PREFIX[line[0]] ?? "context";
      if (kind !== "added" && line[0] !== "\\") oldCount -= 1;
      if (kind !== "removed" && line[0] !== "\\") newCount -= 1;
      yield [kind, line];
    }
  }
}

/** Renders the unified diff `text`, with one element for each sequence of lines of the same kind. It omits no character. */
export function renderDiff(text) {
  const blocks = [];
  for (const [kind, line] of classifyLines(text)) {
    if (blocks.at(-1)?.kind === kind) blocks.at(-1).text += line;
    else blocks.push({ kind, text: line });
  }
  return h("span.diff", null, blocks.map((block) => h("span", { class: block.kind }, block.text)));
}

/** Renders `text` as it is up to its first unified diff, and as a diff from there on. */
export function renderTextWithDiff(text) {
  const diffIndex = text.search(DIFF_START_PATTERN);
  return diffIndex < 0 ? text : [text.slice(0, diffIndex), renderDiff(text.slice(diffIndex))];
}
