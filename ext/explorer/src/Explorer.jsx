// The plot, the graph, the table and the inspector, which all show one selection.

import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { ErrorPlot } from "./ErrorPlot.jsx";
import { Filters, filtered, NO_FILTER } from "./Filters.jsx";
import { Graph } from "./Graph.jsx";
import { Inspector } from "./Inspector.jsx";
import { Layers } from "./Layers.jsx";
import { Samples } from "./Samples.jsx";

/** The selection is a layer's name and a sample's index. With no sample, a layer shows the one that it kept. */
function useSelection(source, element) {
  const { layer, sample = null } = source.initial;
  const [selection, setSelection] = useState({ layer: layer || source.results[0].first, sample });
  useEffect(
    () =>
      source.subscribe(({ scroll, ...change }) => {
        setSelection((old) => ({ ...old, ...change }));
        if (scroll) element.current.scrollIntoView();
      }),
    [source, element],
  );
  const select = (change) => {
    setSelection({ ...selection, ...change });
    source.publish({ ...selection, ...change });
  };
  return [selection, select];
}

export function Explorer({ source }) {
  const element = useRef();
  const [selection, select] = useSelection(source, element);
  const [isSwapped, setSwapped] = useState(false);
  const [filter, setFilter] = useState(NO_FILTER);
  const [result, beside] = isSwapped ? source.results.toReversed() : source.results;
  const layer = result.byName.get(selection.layer) ?? result.byName.get(result.first);
  const matches = useMemo(() => filtered(result.layers, filter), [result, filter]);
  const onSelect = (index) => select({ layer: result.layers[index].name });
  const shared = { result, beside, layer, matches, onSelect };
  return (
    // The attribute keeps JupyterLab from taking the arrow keys. The last two classes keep it from typesetting names.
    <div class="workbench explorer mathjax_ignore tex2jax_ignore" data-lm-suppress-shortcuts="true" ref={element}>
      <h2>Explorer</h2>
      {beside && (
        <p>
          <b>{result.label}</b> beside <b>{beside.label}</b>. Layers are paired by name.{" "}
          <button type="button" onClick={() => setSwapped(!isSwapped)}>
            Swap
          </button>
        </p>
      )}
      <Filters {...shared} filter={filter} onFilter={setFilter} />
      <ErrorPlot {...shared} />
      <div class="graph-and-table">
        <Graph {...shared} key={result.label} />
        <Layers {...shared} />
      </div>
      <div class={beside ? "inspectors two" : "inspectors"}>
        {[result, beside].filter(Boolean).map((shown) => (
          <Inspector
            key={shown.label}
            source={source}
            result={shown}
            name={layer.name}
            sample={selection.sample}
            onSelect={(name) => select({ layer: name })}
          />
        ))}
      </div>
      {result.samples.length > 1 && (
        <Samples result={result} sample={selection.sample} isLive={source.isLive} onSelect={select} />
      )}
    </div>
  );
}
