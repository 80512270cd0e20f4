// Renders tasks as a graph or, if there are too many, as tiles in topological order.
//
// A node is {name, note, status?, annotation?, progress?}. A selection is {selectedName, onSelect}.

import { parseOffset, renderLinkButton, renderPagination, renderSearchBox, renderStatusIcon } from "./components.js";
import { h, svg } from "./dom.js";
import { formatState } from "./formatting.js";
import { getLayout } from "./graph_layout.js";

const TILES_PER_PAGE = 240;
const FONT_SIZE_PX = 14;
const MIN_FONT_SIZE_PX = 10;
const MAX_LISTED_NEIGHBOURS = 12;
const FOCUS_STEP_BY_KEY = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 };

/** The task buttons form one tab stop, and the arrow keys move the focus among them. */
export function handleArrowKey(event) {
  const buttons = [...event.currentTarget.querySelectorAll("button")];
  const nextButton = buttons[buttons.indexOf(event.target) + FOCUS_STEP_BY_KEY[event.key]];
  if (!nextButton) return;
  event.preventDefault();
  nextButton.focus();
}

/** Returns `selection` with the name of the task that Tab focuses: the selected one if it is in `tasks`, or the first. */
export function addTabStop(selection, tasks) {
  return { ...selection, tabStopName: (tasks.find((task) => task.name === selection.selectedName) ?? tasks[0])?.name };
}

export function renderTaskButton(selector, task, { selectedName, onSelect, tabStopName }, properties, ...content) {
  const isSelected = task.name === selectedName;
  const label = task.status ? `${task.name}, ${formatState(task.status)}` : task.name;
  const attributes = {
    type: "button",
    key: task.name,
    title: `${label} · ${task.note}`,
    tabindex: task.name === tabStopName ? 0 : -1,
    "data-state": task.status,
    "aria-pressed": String(isSelected),
    "aria-label": label,
    onclick: () => onSelect(isSelected ? null : task.name),
  };
  return h(selector, { ...attributes, ...properties }, content);
}

const convertToEm = (pixels) => `${pixels / FONT_SIZE_PX}em`;

function renderNode(node, { x, y, width, height }, selection) {
  const style = { left: convertToEm(x - width / 2), top: convertToEm(y - height / 2), width: convertToEm(width), height: convertToEm(height) };
  const title = h("span.row", null, h("b", null, node.name), h("span.annotation", null, node.annotation));
  return renderTaskButton("button.node", node, selection, { style }, [
    node.status && renderStatusIcon(node.status),
    h("span.text", null, title, h("span.note", null, node.note)),
    node.progress !== undefined && h("span.progress", { style: { width: `${node.progress * 100}%` } }),
  ]);
}

function renderDiagram(nodes, layout, selection) {
  const { width, height } = layout;
  const paths = layout.edges.map(({ from, to, kind, path }) =>
    svg("path", { d: path, "data-kind": kind, class: [from, to].includes(selection.selectedName) ? "highlighted" : null }),
  );
  const edges = svg("svg", { class: "edges", viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" }, paths);
  const buttons = nodes.map((node) => renderNode(node, layout.nodes.get(node.name), selection));
  // Every length is in em, so the graph shrinks to fit until its font reaches MIN_FONT_SIZE_PX, and then scrolls.
  const fontSize = `clamp(${MIN_FONT_SIZE_PX}px, ${Math.floor((99_000 * FONT_SIZE_PX) / width) / 1000}cqw, ${FONT_SIZE_PX}px)`;
  const graph = h("div.graph", { style: { fontSize, width: convertToEm(width), height: convertToEm(height) } }, edges, buttons);
  return h("div.graph-viewport", { key: "graph", role: "group", "aria-label": "Graph", onkeydown: handleArrowKey }, graph);
}

function renderTiles(nodes, selection, params) {
  const query = (params.find ?? "").toLowerCase();
  const matches = nodes.filter(({ name, status }) => name.toLowerCase().includes(query) || (status && formatState(status).toLowerCase() === query));
  const offset = parseOffset(params.tiles);
  const page = matches.slice(offset, offset + TILES_PER_PAGE);
  const pageSelection = addTabStop(selection, page);
  const buttons = page.map((node) =>
    renderTaskButton("button.tile", node, pageSelection, null, node.status && renderStatusIcon(node.status), h("span", null, node.name)),
  );
  const searchBox = renderSearchBox(nodes[0].status ? "Find a name or a state" : "Find a task", "find", params.find, { tiles: null });
  return h(
    "div.padded",
    { key: "tiles" },
    h("div.row.space-between", null, searchBox, renderPagination("tiles", offset, TILES_PER_PAGE, matches.length)),
    h("div.tiles", { role: "group", "aria-label": "Tasks", onkeydown: handleArrowKey }, buttons),
    h("p.muted.small", null, "This graph is too large to draw. Select a task to see what comes before and after it."),
  );
}

export function renderGraph(nodes, edges, selection, params) {
  if (!nodes.length) return null;
  const names = new Set(nodes.map((node) => node.name));
  const layout = getLayout([...names], edges.filter(({ from, to }) => names.has(from) && names.has(to)));
  return layout ? renderDiagram(nodes, layout, addTabStop(selection, nodes)) : renderTiles(nodes, selection, params);
}

/** Returns pairs for `renderDefinitionList` that link to the direct predecessors and successors of the task `name`. */
export function buildNeighbourRows(name, edges, onSelect) {
  const buildRow = (term, names) => {
    const uniqueNames = [...new Set(names)];
    const links = uniqueNames.slice(0, MAX_LISTED_NEIGHBOURS).map((neighbour) => renderLinkButton(neighbour, () => onSelect(neighbour)));
    const omittedCount = uniqueNames.length - links.length;
    return [term, links.length && h("span.row.no-row-gap", null, links, omittedCount && `and ${omittedCount} more`)];
  };
  return [
    buildRow("After", edges.filter(({ to }) => to === name).map(({ from }) => from)),
    buildRow("Before", edges.filter(({ from }) => from === name).map(({ to }) => to)),
  ];
}
