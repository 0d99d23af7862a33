// The tables of all samples and of those that got worse, with their pictures, and their files' names or their texts.

import { useMemo, useState } from "preact/hooks";
import { decibels, filled, number, position, text } from "./columns.jsx";
import { counted, figure, fixed, percent } from "./format.js";
import { search } from "./results.js";
import { statusColumn } from "./Status.jsx";
import { Table } from "./Table.jsx";

const picture = {
  title: "picture",
  class: "words",
  isUpward: true,
  key: (row) => (row.picture ? row.index : null),
  show: (row) => row.picture && <img alt={`Input ${row.index}`} src={`data:image/jpeg;base64,${row.picture}`} />,
};
const input = text("input", "label", "text");
const plain = (title, key, more) => number(title, key, (x) => figure(x, 4), more);

function columnsFor({ samples, moreIsBetter }, beside) {
  const metrics = [...new Set(samples.flatMap((row) => Object.keys(row.metrics)))];
  const columns = [
    position,
    statusColumn("status"),
    statusColumn("other's status", (row) => beside?.samples[row.index]),
    picture,
    input,
    text("worst layer", "layer", "name wide"),
    decibels("SQNR, dB", (row) => row.sqnr, { class: "" }),
    number(
      "cosine",
      (row) => row.cosine,
      (x) => fixed(x, 6),
      { isUpward: true },
    ),
    number("top-1", (row) => row.top1, percent, { isUpward: true }),
    ...metrics.map((name) => plain(name, (row) => row.metrics[name], { isUpward: moreIsBetter.includes(name) })),
  ];
  return filled(columns, samples);
}

export function Samples({ result, beside, sample, onSelect }) {
  const [query, setQuery] = useState("");
  const columns = useMemo(() => columnsFor(result, beside), [result, beside]);
  const rows = useMemo(() => search(result.worstSamples, query), [result, query]);
  return (
    <section>
      <h3>{`${result.noun === "step" ? "Steps" : "Samples"}${beside ? `: ${result.label}` : ""}`}</h3>
      <div class="controls">
        <input
          type="search"
          aria-label="Search the samples"
          placeholder="Search inputs, statuses, layers"
          value={query}
          onInput={(event) => setQuery(event.target.value)}
        />
        <output class="quiet">
          {rows.length.toLocaleString("en")} of {counted(result.samples.length, result.noun)}
        </output>
      </div>
      <p class="quiet">
        Worst first. The status is that of the layers. The figures are of the outputs as shipped, against{" "}
        {result.original}.
      </p>
      <Table label="Samples" columns={columns} rows={rows} selected={sample} onSelect={onSelect} />
    </section>
  );
}

const WORSE = [
  position,
  picture,
  input,
  text("original's answer", "original", "answer"),
  text("shipped answer", "shipped", "answer"),
  plain("at position", (row) => row.position, { isUpward: true }),
  plain("changed answers", (row) => row.changed),
  plain("KL", (row) => row.kl),
  decibels("SQNR, dB", (row) => row.sqnr),
];

export function Worse({ result, beside, sample, onSelect, onOpen }) {
  const columns = useMemo(() => {
    const hasSeveral = result.worse.some((row) => row.position || row.changed > 1);
    return filled(WORSE, result.worse).filter(({ title }) => hasSeveral || !/position|changed/.test(title));
  }, [result]);
  return (
    <section>
      <h2>{`Samples that got worse${beside ? `: ${result.label}` : ""}`}</h2>
      <p class="quiet">{result.worseNote}</p>
      <Table
        label="Got worse"
        columns={columns}
        rows={result.worse}
        size={6}
        isRanking
        selected={sample}
        onSelect={onSelect}
        onOpen={onOpen}
      />
    </section>
  );
}
