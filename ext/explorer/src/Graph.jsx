// The model's graph, coloured by error and folded by name scope. It unfolds to show the selected layer.

import { useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Box } from "./Box.jsx";
import { laidOut } from "./layout.js";
import { panning } from "./panning.js";
import { ancestors, scopesOf, unfoldedFor } from "./scopes.js";
import { Zoom } from "./Zoom.jsx";

/** Return the groups that are unfolded, and a function that sets them. A layer that is selected anew always shows. */
function useUnfolded(leaf, leaves, picks) {
  const state = useRef({ unfolded: new Set() });
  const [, redraw] = useState();
  if (state.current.leaf !== leaf || state.current.picks !== picks) {
    const shows = ancestors(leaf).every((group) => state.current.unfolded.has(group));
    const unfolded = shows ? state.current.unfolded : unfoldedFor(leaf, leaves);
    state.current = { leaf, picks, unfolded, centre: leaf };
  }
  const setUnfolded = (groups, centre) => {
    state.current = { leaf, picks, unfolded: new Set(groups), centre };
    redraw(state.current);
  };
  return [state.current, setUnfolded];
}

export function Graph({ result, layer, matches, picks, onSelect }) {
  const [svg, drawing, view, shownBefore, id] = [useRef(), useRef(), useRef(), useRef(), useId()];
  const { root, leaves } = useMemo(() => scopesOf(result.layers), [result]);
  const [state, setUnfolded] = useUnfolded(leaves[layer.index], leaves, picks);
  const { unfolded } = state;
  const drawn = useMemo(() => laidOut(root, unfolded, result.edges), [root, unfolded, result]);
  const matched = useMemo(() => new Set(matches), [matches]);
  const selected = drawn.boxOf(layer);

  useLayoutEffect(() => {
    const { centre } = state;
    view.current ??= panning(svg.current, drawing.current);
    const box = drawn.boxes.find(({ item }) => item === centre) ?? drawn.boxOf(centre.layers[0]);
    const show = () =>
      view.current.show(box.isFrame ? drawn.boxOf(centre.layers[0]) : box, shownBefore.current === drawn);
    if (svg.current.isConnected) show();
    else requestAnimationFrame(show); // a notebook attaches the widget later
    shownBefore.current = svg.current.isConnected && drawn;
  }, [drawn, state, svg, drawing, view, shownBefore]);

  const toggle = (group) =>
    setUnfolded(unfolded.has(group) ? [...unfolded].filter((other) => other !== group) : [...unfolded, group], group);
  const keys = {
    ArrowUp: () => onSelect(layer.sources[0] ?? layer.index),
    ArrowDown: () => onSelect(layer.readers[0] ?? layer.index),
    ArrowLeft: () => selected.item.parent !== root && toggle(selected.item.parent),
    ArrowRight: () => selected.item.children && toggle(selected.item),
  };
  const press = (event) => {
    if (event.key in keys) event.preventDefault();
    keys[event.key]?.();
  };
  return (
    <div class="graph-view">
      <Zoom what="graph" onZoom={(factor) => view.current.zoom(factor)} onFit={() => view.current.fit(drawn)}>
        {root.children.some((item) => item.children) && (
          <button type="button" onClick={() => setUnfolded([root], state.centre)}>
            Fold
          </button>
        )}
      </Zoom>
      {/* biome-ignore lint/a11y: the boxes are the tree's items, and SVG spells tabindex in lower case */}
      <svg ref={svg} role="tree" tabindex="0" aria-label="Graph" aria-activedescendant={id} onKeyDown={press}>
        <g ref={drawing}>
          <path d={drawn.arrows.join("")} />
          {drawn.boxes.map((box, at) => (
            <Box
              key={at}
              id={box === selected ? id : undefined}
              box={box}
              isSelected={box === selected}
              isMatch={box.item.layers.some((member) => matched.has(member))}
              onClick={() => (box.item.layer ? onSelect(box.item.layer.index) : toggle(box.item))}
            />
          ))}
        </g>
      </svg>
      <p class="quiet legend">
        <span class="for-mouse">Drag to pan, Ctrl + wheel to zoom.</span>
        <span class="for-touch">Pan and zoom with two fingers.</span> Blue: error from earlier layers.
      </p>
    </div>
  );
}
