// The plot, the graph, the tables and the inspector, which all show one selection.

import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Costs } from "./Costs.jsx";
import { ErrorPlot } from "./ErrorPlot.jsx";
import { Filters, filtered, NO_FILTER } from "./Filters.jsx";
import { keepPlainKey, useKeptFocus } from "./focus.js";
import { Graph } from "./Graph.jsx";
import { Inspectors } from "./Inspector.jsx";
import { Layers } from "./Layers.jsx";
import { Pair } from "./Pair.jsx";
import { Samples, Worse } from "./Samples.jsx";

/**
 * The selection has a layer's name, a sample's index, and whether two results are swapped. With no sample, a layer
 * shows the one that it kept. `picks` counts the times that a layer was chosen, even the same one.
 */
function useSelection(source, reveal) {
  const [selection, setSelection] = useState({ ...source.initial, picks: 0 });
  const latest = useRef(selection);
  const actions = useMemo(() => {
    const show = (change, picks = 0) => {
      latest.current = { ...latest.current, ...change, picks: latest.current.picks + picks };
      setSelection(latest.current);
    };
    const select = (change) => {
      show(change, Number("layer" in change));
      source.publish(latest.current);
    };
    const open = (change) => {
      select(change);
      reveal.current.scrollIntoView({ block: "nearest" });
      reveal.current.focus({ preventScroll: true });
    };
    return { show, select, open };
  }, [source, reveal]);
  useEffect(() => source.subscribe(actions.show, actions.open), [source, actions]);
  return [selection, actions];
}

export function Explorer({ source }) {
  const [element, inspectors] = [useRef(), useRef()];
  const [{ sample, swapped, picks, ...selection }, { select, open }] = useSelection(source, inspectors);
  const [filter, setFilter] = useState(NO_FILTER);
  const [result, beside] = swapped ? source.results.toReversed() : source.results;
  const layer = result.byName.get(selection.layer) ?? result.byName.get(result.first);
  const matches = useMemo(() => filtered(result, beside, filter), [result, beside, filter]);
  useKeptFocus(element);

  /** Return the change that selects a layer by its name. One that only the other result has swaps the two. */
  const named = (name) => ({ layer: name, swapped: result.byName.has(name) ? swapped : !swapped });
  const swap = () => select({ swapped: !swapped, layer: beside.byName.has(layer.name) ? layer.name : beside.first });
  const shared = { result, beside, layer, matches, onSelect: (index) => select({ layer: result.layers[index].name }) };
  const onSample = (index) => select({ sample: index });
  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: it only keeps keys from the notebook around it
    <div
      class="workbench explorer mathjax_ignore tex2jax_ignore" // the last two keep a notebook from typesetting names
      tabIndex={-1}
      ref={element}
      onKeyDown={keepPlainKey}
    >
      {beside && source.isLive && <Pair source={source} onOpen={(name) => open(named(name))} />}
      {result.worse.length > 0 && result.samples.length > 1 && (
        <Worse
          {...shared}
          key={`worse ${result.label}`}
          sample={sample}
          onSelect={onSample}
          onOpen={source.isLive ? (index) => open({ sample: index }) : onSample}
        />
      )}
      {result.costs.length > 0 && (
        <Costs {...shared} key={`costs ${result.label}`} onOpen={(index) => open(named(result.layers[index].name))} />
      )}
      <h2>Explorer</h2>
      {beside && (
        <p>
          <b>{result.label}</b> beside <b>{beside.label}</b>. Layers are paired by name.{" "}
          <button type="button" onClick={swap}>
            Swap
          </button>
        </p>
      )}
      <Filters {...shared} filter={filter} onFilter={setFilter} />
      <ErrorPlot {...shared} />
      <div class="graph-and-table">
        <Graph {...shared} key={result.label} picks={picks} />
        <Layers {...shared} />
      </div>
      <div class={beside ? "inspectors two" : "inspectors"} tabIndex={-1} ref={inspectors}>
        <Inspectors
          source={source}
          results={[result, beside].filter(Boolean)}
          name={layer.name}
          sample={sample}
          onLayer={(name) => select(named(name))}
          onSample={onSample}
        />
      </div>
      {result.samples.length > 1 && <Samples {...shared} key={result.label} sample={sample} onSelect={onSample} />}
    </div>
  );
}
