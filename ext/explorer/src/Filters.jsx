// The search box and the filters. The table lists what they match, and the graph marks it. A layer matches if it does
// so in either of two results.

import { useMemo } from "preact/hooks";
import { counted, short } from "./format.js";
import { search } from "./results.js";

export const NO_FILTER = { query: "", status: "", placement: "", op: "" };
const CHOICES = { status: "any status", placement: "ran anywhere", op: "any op" };

const sides = (layer, beside) => [layer, beside?.byName.get(layer.name) ?? layer];

export function filtered(result, beside, filter) {
  const chosen = Object.keys(CHOICES).filter((key) => filter[key]);
  const words = (layer) => `${layer.words} ${beside?.byName.get(layer.name)?.words ?? ""}`;
  return search(result.layers, filter.query, words).filter((layer) =>
    chosen.every((key) => sides(layer, beside).some((side) => side[key] === filter[key])),
  );
}

function Choice({ result, beside, name, value, onChange }) {
  const counts = useMemo(() => {
    const found = new Map(beside?.layers.map((layer) => [layer[name], 0]));
    for (const layer of result.layers) {
      for (const option of new Set(sides(layer, beside).map((side) => side[name]))) {
        found.set(option, (found.get(option) ?? 0) + 1);
      }
    }
    return [...found].sort();
  }, [result, beside, name]);
  return (
    <select aria-label={`Filter by ${name}`} value={value} onChange={(event) => onChange(event.target.value)}>
      <option value="">{CHOICES[name]}</option>
      {counts.map(([option, count]) => (
        <option key={option} value={option}>{`${short(option, 40)} (${count})`}</option>
      ))}
    </select>
  );
}

export function Filters({ result, beside, layer, matches, filter, onFilter, onSelect }) {
  const unlisted = useMemo(
    () => (beside ? filtered(beside, result, filter).filter(({ name }) => !result.byName.has(name)).length : 0),
    [result, beside, filter],
  );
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
          result={result}
          beside={beside}
          name={name}
          value={filter[name]}
          onChange={(value) => onFilter({ ...filter, [name]: value })}
        />
      ))}
      <output class="quiet">
        {`${matches.length.toLocaleString("en")} of ${counted(result.layers.length, "layer")}`}
        {unlisted > 0 && `. Swap for ${unlisted} more that only the other result has.`}
      </output>
    </div>
  );
}
