// Computes the positions of a graph's nodes and the paths of its edges.

import dagre from "./vendor/dagre.js";

export const PHONE_MEDIA_QUERY = matchMedia("(max-width: 640px)");
const NODE_HEIGHT = 50;
const MAX_NODES = 150;
const MAX_EDGE_POINTS = 1200; // dagre creates one for each rank that an edge crosses, and slows down sharply with them

let cache = { key: null };

/** Returns the layout, or null if the graph is too large. `names` must be in topological order. */
export function getLayout(names, edges) {
  if (names.length > MAX_NODES) return null;
  const nodeSize = { width: PHONE_MEDIA_QUERY.matches ? 140 : 204, height: NODE_HEIGHT }; // three fit across a phone
  const key = JSON.stringify([names, edges, nodeSize]);
  if (key !== cache.key) cache = { key, layout: countEdgePoints(names, edges) > MAX_EDGE_POINTS ? null : computeLayout(names, edges, nodeSize) };
  return cache.layout;
}

function countEdgePoints(names, edges) {
  const ranks = new Map(names.map((name) => [name, 0]));
  for (const { from, to } of edges) ranks.set(to, Math.max(ranks.get(to), ranks.get(from) + 1));
  return edges.reduce((sum, { from, to }) => sum + Math.abs(ranks.get(to) - ranks.get(from)), 0);
}

function computeLayout(names, edges, nodeSize) {
  const ids = new Map(names.map((name, index) => [name, `n${index}`])); // dagre uses IDs as keys of plain objects
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 20, ranksep: 36, edgesep: 14, marginx: 20, marginy: 20 });
  for (const id of ids.values()) graph.setNode(id, { ...nodeSize });
  for (const edge of edges) graph.setEdge(ids.get(edge.from), ids.get(edge.to), { ...edge });
  dagre.layout(graph);
  const getNode = (name) => graph.node(ids.get(name));
  return {
    width: graph.graph().width,
    height: graph.graph().height,
    nodes: new Map(names.map((name) => [name, getNode(name)])),
    edges: graph.edges().map((id) => graph.edge(id)).map((edge) => ({ ...edge, path: buildEdgePath(edge, getNode(edge.from), getNode(edge.to)) })),
  };
}

/** Returns SVG path data from the bottom of `source` to the top of `target`, through the ranks between them. */
function buildEdgePath({ points }, source, target) {
  const getAnchorX = (node, neighbour) => node.x + Math.max(-0.3 * node.width, Math.min(0.3 * node.width, (neighbour.x - node.x) / 4));
  const waypoints = points.slice(1, -1).filter((_, index) => index % 2 === 1);
  let cursor = { x: getAnchorX(source, waypoints[0] ?? target), y: source.y + NODE_HEIGHT / 2 };
  let pathData = `M${cursor.x} ${cursor.y}`;
  const buildCurve = (x, y) => `C${cursor.x} ${(cursor.y + y) / 2} ${x} ${(cursor.y + y) / 2} ${x} ${y}`;
  for (const { x, y } of waypoints) {
    pathData += `${buildCurve(x, y - NODE_HEIGHT / 2)}V${y + NODE_HEIGHT / 2}`;
    cursor = { x, y: y + NODE_HEIGHT / 2 };
  }
  const [endX, endY] = [getAnchorX(target, waypoints.at(-1) ?? source), target.y - NODE_HEIGHT / 2];
  const arrowhead = "m-3.5 -4l3.5 4l3.5 -4";
  return `${pathData}${buildCurve(endX, endY - 6)}V${endY - 1}${arrowhead}`;
}
