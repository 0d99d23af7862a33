// The search box and the filters. The table lists what they match, and the graph marks it.

import { useMemo } from "preact/hooks";
import { counted, short } from "./format.js";
import { search } from "./results.js";

export const NO_FILTER = { query: "", status: "", placement: "", op: "" };
const CHOICES = { status: "any status", placement: "ran anywhere", op: "any op" };

export function filtered(layers, filter) {
  const chosen = Object.keys(CHOICES).filter((key) => filter[key]);
  return search(layers, filter.query).filter((layer) => chosen.every((key) => layer[key] === filter[key]));
}

function Choice({ layers, name, value, onChange }) {
  const counts = useMemo(() => {
    const found = new Map();
    for (const layer of layers) found.set(layer[name], (found.get(layer[name]) ?? 0) + 1);
    return [...found].sort();
  }, [layers, name]);
  return (
    <select aria-label={`Filter by ${name}`} value={value} onChange={(event) => onChange(event.target.value)}>
      <option value="">{CHOICES[name]}</option>
      {counts.map(([option, count]) => (
        <option key={option} value={option}>{`${short(option, 40)} (${count})`}</option>
      ))}
    </select>
  );
}

export function Filters({ result, layer, matches, filter, onFilter, onSelect }) {
  const selectNext = (event) => {
    const next = matches.find((match) => match.index > layer.index) ?? matches[0];
    if (event.key === "Enter" && next) onSelect(next.index);
  };
  return (
    <div class="controls">
      <input
        type="search"
        aria-label="Search the layers"
        placeholder="Search, then press Enter"
        value={filter.query}
        onInput={(event) => onFilter({ ...filter, query: event.target.value })}
        onKeyDown={selectNext}
      />
      {Object.keys(CHOICES).map((name) => (
        <Choice
          key={name}
          layers={result.layers}
          name={name}
          value={filter[name]}
          onChange={(value) => onFilter({ ...filter, [name]: value })}
        />
      ))}
      <output class="quiet">{`${matches.length.toLocaleString("en")} of ${counted(result.layers.length, "layer")}`}</output>
    </div>
  );
}
