// The layers by what their quantization costs at the outputs. A row opens its layer.

import { useMemo } from "preact/hooks";
import { decibels, filled, number, text } from "./columns.jsx";
import { figure, percent } from "./format.js";
import { Table } from "./Table.jsx";

const share = (x) => (x > 0 && x < 0.001 ? "< 0.1%" : percent(x));
const bar = (cost) =>
  cost !== null && (
    <span class="share" style={{ "--share": cost }}>
      {share(cost)}
    </span>
  );

const COLUMNS = [
  text("layer", "name"),
  number("cost", (row) => row.cost, bar, { class: "" }),
  decibels("own SQNR, dB", (row) => row.own, { class: "" }),
  decibels("SQNR so far, dB", (row) => row.soFar),
  decibels("worst channel, dB", (row) => row.channel, { class: "spare" }),
  number("weights' share", (row) => row.weights, share),
  number("clipped", (row) => row.clipped, share),
  number("range use", (row) => row.rangeUse, percent, { isUpward: true }),
  number(
    "collapsed channels",
    (row) => row.collapsed,
    (count) => figure(count, 6),
    { class: "spare" },
  ),
];

export function Costs({ result, beside, layer, onSelect, onOpen }) {
  const columns = useMemo(() => filled(COLUMNS, result.costs), [result]);
  const hasCosts = result.costs[0].cost !== null;
  return (
    <section>
      <h2>{beside ? `Layers by cost: ${result.label}` : "Layers by cost"}</h2>
      <p class="quiet">
        The quantized model against the float model, both on the CPU.{" "}
        {hasCosts
          ? `A layer's cost is its share of the outputs' loss, ${result.costScope}.`
          : "This result has no costs, so the layers are ranked by their own SQNR."}
      </p>
      <Table
        label="Costs"
        columns={columns}
        rows={result.costs}
        size={6}
        isRanking
        selected={layer.index}
        onSelect={onSelect}
        onOpen={onOpen}
      />
    </section>
  );
}
