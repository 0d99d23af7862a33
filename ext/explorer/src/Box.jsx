// One box of the graph: a layer, a folded group, or the frame around an unfolded one.

import { counted, short } from "./format.js";

const UNSHADED_DB = 100;

/** Return how strongly to shade a layer that is right: by its accumulated error, which came from earlier layers. */
const shading = (layer) => (layer.sqnr === null ? 0 : Math.min(Math.max(1 - layer.sqnr / UNSHADED_DB, 0), 1));

export function Box({ box, id, isSelected, isMatch, onClick }) {
  const { item, width, height, isFrame } = box;
  const { worst, layer } = item;
  const label = item.label || layer.name;
  const classes = [isFrame ? "frame" : "box", worst.status, isSelected && "selected", !isMatch && "unmatched"];
  const facts = `${layer ? short(layer.op, 16) : counted(item.layers.length, "layer")} · ${worst.status}`;
  return (
    <g
      id={id}
      role="treeitem"
      aria-label={`${layer?.name ?? label}, ${facts}`}
      aria-selected={isSelected}
      aria-expanded={item.children && isFrame}
      class={classes.filter(Boolean).join(" ")}
      style={{ "--shading": shading(worst) }}
      transform={`translate(${box.x - width / 2} ${box.y - height / 2})`}
      onClick={onClick}
    >
      <title>{layer?.name ?? `${label}: click to ${isFrame ? "fold" : "unfold"}`}</title>
      <rect width={width} height={height} rx="6" />
      {isFrame ? (
        <text x="5" y="10">{`▾ ${short(label, 14)}`}</text>
      ) : (
        <>
          <text x={width / 2} y="15">{`${layer ? "" : "▸ "}${short(label, 22)}`}</text>
          <text x={width / 2} y="29" class="facts">
            {facts}
          </text>
        </>
      )}
    </g>
  );
}
