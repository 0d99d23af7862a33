// The table of layers.

import { useMemo } from "preact/hooks";
import { decibels, filled, number, position, text } from "./columns.jsx";
import { error, figure, percent, short } from "./format.js";
import { statusColumn } from "./Status.jsx";
import { Table } from "./Table.jsx";

function columnsFor(result, beside) {
  const other = (row) => beside.byName.get(row.name);
  const errors = (title, key) =>
    number(
      title,
      (row) => row[key],
      (x, row) => error(row, x),
    );
  const columns = [
    position,
    text("layer", "name"),
    statusColumn("status"),
    beside && statusColumn("other's status", other),
    { ...text("op", "op", "spare"), show: (row) => short(row.op, 20) },
    number(
      "local ÷ floor",
      (row) => row.ratio,
      (x) => figure(x),
      { class: beside ? "wide" : "" },
    ),
    !beside && errors("local max error", "localMax"),
    !beside && errors("max error", "max"),
    decibels("SQNR, dB", (row) => row.sqnr),
    beside && decibels("other's SQNR, dB", (row) => other(row)?.sqnr),
    number("resolution", (row) => row.resolution, percent),
  ];
  return filled(columns.filter(Boolean), result.layers);
}

export function Layers({ result, beside, layer, matches, onSelect }) {
  const columns = useMemo(() => columnsFor(result, beside), [result, beside]);
  return (
    <div class="layers">
      <Table label="Layers" columns={columns} rows={matches} selected={layer.index} onSelect={onSelect} />
      <p class="quiet legend">
        {`Of the tapped run, against ${result.reference}${result.samples.length > 1 ? `, ${result.scope}` : ""}. `}
        {columns.at(-1).title === "resolution" &&
          "Resolution: the smallest random error in a layer, as a share of its RMS, that would fail the run."}
      </p>
    </div>
  );
}
