// Groups layers by the scopes in their names, such as "encoder/layer.0", so that the graph can fold them.
//
// An item is a layer or a group. Each has its `layers`, the `worst` of them and its `parent`. A group has `children`.

import { worse } from "./results.js";

const MOST_CHILDREN = 48; // a scope with more is cut into runs of layers
const RUNS = 16;
const SMALL_MODEL = 36; // layers

function pathOf(name) {
  const first = name.split(";")[0]; // TFLite joins the names of fused operators
  return first.split(first.includes("/") ? "/" : ".").filter(Boolean);
}

function group(label, children) {
  const layers = children.flatMap((child) => child.layers);
  const made = { label, children, layers, worst: children.map((child) => child.worst).reduce(worse) };
  for (const child of children) child.parent = made;
  return made;
}

function inRuns(children) {
  if (children.length <= MOST_CHILDREN) return children;
  const size = Math.max(Math.ceil(children.length / RUNS), RUNS);
  return Array.from({ length: Math.ceil(children.length / size) }, (_, at) => {
    const run = children.slice(at * size, (at + 1) * size);
    const label = `layers ${run[0].layers[0].index} to ${run.at(-1).layers.at(-1).index}`;
    return run.length > 1 ? group(label, inRuns(run)) : run[0];
  });
}

/**
 * Return the leaves of each scope at this depth. A scope starts anew where one of its layers reads from a later scope,
 * so that every edge goes forward, and folding makes no loop.
 */
function parted(leaves, depth) {
  const [parts, latest, partOf] = [[], new Map(), new Map()];
  for (const leaf of leaves) {
    const scope = depth < leaf.path.length - 1 ? leaf.path[depth] : leaf;
    const readsLater = leaf.layer.sources.some((source) => partOf.get(source) > latest.get(scope));
    if (!latest.has(scope) || readsLater) latest.set(scope, parts.push([scope, []]) - 1);
    parts[latest.get(scope)][1].push(leaf);
    partOf.set(leaf.layer.index, latest.get(scope));
  }
  return parts;
}

function childrenOf(leaves, depth) {
  const children = parted(leaves, depth).map(([scope, members]) => {
    if (members.length === 1) return Object.assign(members[0], { label: members[0].path.slice(depth).join("/") });
    const inner = childrenOf(members, depth + 1);
    return inner.length > 1 ? group(scope, inner) : Object.assign(inner[0], { label: `${scope}/${inner[0].label}` });
  });
  return inRuns(children);
}

/** Return the root group, and the item of each layer. */
export function scopesOf(layers) {
  const leaves = layers.map((layer) => ({ layer, layers: [layer], worst: layer, path: pathOf(layer.name).slice(-24) }));
  return { root: group("", childrenOf(leaves, 0)), leaves };
}

export const ancestors = (item) => (item.parent ? [item.parent, ...ancestors(item.parent)] : []);

/** Return the groups to unfold for a layer: those around it or, in a small model, all. */
export function unfoldedFor(leaf, leaves) {
  return new Set(leaves.length <= SMALL_MODEL ? leaves.flatMap(ancestors) : ancestors(leaf));
}
