// The table of layers. Narrow screens leave out the `wide` columns.

import { useMemo } from "preact/hooks";
import { error, figure, fixed, short } from "./format.js";
import { statusColumn } from "./Status.jsx";
import { Table } from "./Table.jsx";

const name = (row) => <bdi title={row.name}>{row.name}</bdi>;

function columnsFor(beside) {
  const other = (row) => beside.byName.get(row.name);
  const first = [
    { title: "#", key: (row) => row.index },
    { title: "layer", class: "words name", words: true, key: (row) => row.name, show: name },
    statusColumn("status"),
    { title: "op", class: "words wide", words: true, key: (row) => row.op, show: (row) => short(row.op, 20) },
    { title: "local ÷ floor", key: (row) => row.ratio, show: (row) => figure(row.ratio) },
  ];
  const sqnr = (title, of) => ({
    title,
    class: "wide",
    key: (row) => of(row)?.sqnr,
    show: (row) => fixed(of(row)?.sqnr, 1),
  });
  const largest = (title, key) => ({
    title,
    class: "wide",
    key: (row) => row[key],
    show: (row) => error(row, row[key]),
  });
  const own = sqnr("SQNR, dB", (row) => row);
  if (beside) return [...first, own, statusColumn("other's status", other), sqnr("other's SQNR, dB", other)];
  return [...first, largest("local max error", "localMax"), largest("max error", "max"), own];
}

export function Layers({ beside, layer, matches, onSelect }) {
  const columns = useMemo(() => columnsFor(beside), [beside]);
  return <Table label="Layers" columns={columns} rows={matches} selected={layer.index} onSelect={onSelect} />;
}
