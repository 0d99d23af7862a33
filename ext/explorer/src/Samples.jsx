// The table of samples, worst first, with their files' names and their pictures.

import { useMemo, useState } from "preact/hooks";
import { counted, figure, fixed, percent } from "./format.js";
import { search } from "./results.js";
import { statusColumn } from "./Status.jsx";
import { Table } from "./Table.jsx";

function picture(row) {
  return row.picture && <img alt={`Input ${row.index}`} src={`data:image/jpeg;base64,${row.picture}`} />;
}

function columnsFor(samples) {
  const text = (title, key, kind) => {
    const show = (row) => <bdi title={row[key]}>{row[key]}</bdi>;
    return { title, class: `words name ${kind}`, words: true, key: (row) => row[key] || null, show };
  };
  const number = (title, key, write) => ({ title, class: "wide", key, show: (row) => write(key(row)) });
  const metrics = [...new Set(samples.flatMap((row) => Object.keys(row.metrics)))];
  const columns = [
    { title: "#", key: (row) => row.index },
    statusColumn("status"),
    { title: "input", class: "words", key: (row) => (row.picture ? row.index : null), show: picture },
    text("file", "label", ""),
    text("worst layer", "layer", "wide"),
    { title: "SQNR, dB", key: (row) => row.sqnr, show: (row) => fixed(row.sqnr, 1) },
    number(
      "cosine",
      (row) => row.cosine,
      (x) => fixed(x, 6),
    ),
    number("top-1", (row) => row.top1, percent),
    ...metrics.map((name) =>
      number(
        name,
        (row) => row.metrics[name] ?? null,
        (x) => figure(x, 6),
      ),
    ),
  ];
  return columns.filter((column) => samples.some((row) => column.key(row) !== null));
}

export function Samples({ result, sample, isLive, onSelect }) {
  const [query, setQuery] = useState("");
  const columns = useMemo(() => columnsFor(result.samples), [result]);
  const rows = useMemo(() => search(result.samples, query), [result, query]);
  const select = (index) => {
    const { layer } = result.samples[index];
    onSelect(result.byName.has(layer) ? { sample: index, layer } : { sample: index });
  };
  return (
    <section>
      <h3>{result.noun === "step" ? "Steps" : "Samples"}</h3>
      <div class="controls">
        <input
          type="search"
          aria-label="Search the samples"
          placeholder="Search files, statuses, layers"
          value={query}
          onInput={(event) => setQuery(event.target.value)}
        />
        <output class="quiet">{`${rows.length.toLocaleString("en")} of ${counted(result.samples.length, result.noun)}`}</output>
        {isLive && sample !== null && (
          <button type="button" onClick={() => onSelect({ sample: null })}>
            Clear the choice
          </button>
        )}
      </div>
      <p class="quiet">The figures are of the outputs as shipped, where the device ran the model without taps.</p>
      <Table
        label="Samples"
        columns={columns}
        rows={rows}
        selected={sample}
        onSelect={select}
        initialOrder={{ column: 1, sign: -1 }}
      />
    </section>
  );
}
