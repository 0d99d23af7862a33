// Places the visible part of the graph, from top to bottom. Dagre does the work.

import { Graph, layout } from "@dagrejs/dagre";

const BOX = { width: 150, height: 36 };

/** Return a box for each layer and group that shows, the arrows between them, and the size of it all. */
export function laidOut(root, unfolded, edges) {
  const graph = new Graph({ compound: true }).setGraph({
    ranker: "tight-tree",
    nodesep: 18,
    ranksep: 22,
    edgesep: 8,
    marginx: 8,
    marginy: 8,
  });
  const holder = []; // by layer: the number of the box that shows it
  const items = [];
  const add = (item, parent) => {
    const id = String(items.push(item) - 1);
    graph.setNode(id, unfolded.has(item) ? {} : { ...BOX });
    if (parent) graph.setParent(id, parent);
    if (unfolded.has(item)) for (const child of item.children) add(child, id);
    else for (const layer of item.layers) holder[layer.index] = id;
  };
  for (const child of root.children) add(child);
  const links = edges.map(([source, reader]) => [holder[source], holder[reader]]).filter(([from, to]) => from !== to);
  for (const [from, to] of links) graph.setEdge(from, to, {});
  layout(graph);
  const boxes = items.map((item, id) => ({ ...graph.node(String(id)), item, isFrame: unfolded.has(item) }));
  const arrows = graph.edges().map((edge) => pathThrough(graph.edge(edge).points));
  return { boxes, arrows, boxOf: (layer) => boxes[holder[layer.index]], ...graph.graph() };
}

/** Return an SVG path that bends at the points, and ends in an arrow's head. */
function pathThrough(points) {
  const [end, before] = [points.at(-1), points.at(-2)];
  const bends = points
    .slice(1, -1)
    .map(({ x, y }, at) => `Q${x} ${y} ${(x + points[at + 2].x) / 2} ${(y + points[at + 2].y) / 2}`);
  const angle = Math.atan2(end.y - before.y, end.x - before.x);
  const barb = (turn) => `${end.x - 6 * Math.cos(angle + turn)} ${end.y - 6 * Math.sin(angle + turn)}`;
  return `M${points[0].x} ${points[0].y}${bends.join("")}L${end.x} ${end.y}M${barb(0.5)}L${end.x} ${end.y}L${barb(-0.5)}`;
}
