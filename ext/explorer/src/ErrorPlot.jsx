// The error along the model, with the selected layer marked, and the figures of the layer under the pointer.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { newChart } from "./chart.js";
import { fixed, short } from "./format.js";
import { Status } from "./Status.jsx";
import { seriesOf } from "./series.js";
import { Zoom } from "./Zoom.jsx";

const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

function Tip({ layer, series }) {
  const measured = series.filter(({ values }) => typeof values[layer.index] === "number");
  return (
    <div class="tip" role="tooltip">
      <b>{short(layer.name, 60)}</b> {layer.op} <Status status={layer.status} />
      {measured.map(({ label, values, write }) => (
        <div key={label}>{`${label}: ${write?.(layer) ?? `SQNR ${fixed(values[layer.index], 1)} dB`}`}</div>
      ))}
    </div>
  );
}

export function ErrorPlot({ result, beside, layer, onSelect }) {
  const [element, chart, latest] = [useRef(), useRef(), useRef()];
  const [hovered, onHover] = useState(null);
  const [view, setView] = useState(null);
  const drawn = useMemo(() => seriesOf(result, beside), [result, beside]);
  const last = result.layers.length - 1;
  latest.current = onSelect;

  useLayoutEffect(() => {
    const onDraw = ({ scales, over }) => setView({ ...scales.x, left: over.offsetLeft, width: over.clientWidth });
    const events = { onHover, onDraw, onSelect: (index) => latest.current(index) };
    chart.current = newChart(element.current, result, drawn, events);
    return () => chart.current.destroy();
  }, [result, drawn, element, chart, latest]);

  const share = (index) => (index - view.min) / (view.max - view.min);
  const zoom = (factor) => {
    const half = Math.max((view.max - view.min) / factor / 2, 2);
    chart.current.setScale("x", {
      min: Math.max(layer.index - half, -0.5),
      max: Math.min(layer.index + half, last + 0.5),
    });
  };
  const step = (event) => {
    if (!(event.key in STEPS)) return;
    event.preventDefault();
    onSelect(Math.min(Math.max(layer.index + STEPS[event.key], 0), last));
  };
  const isVisible = view && share(layer.index) >= 0 && share(layer.index) <= 1;
  return (
    <div class="plot">
      <div class="controls">
        <span class="quiet">Error by layer, in the tapped run{result.samples.length > 1 && `, ${result.scope}`}:</span>
        {drawn.series.map(({ label, color, isLine, isHollow, dash }) => (
          <span key={label}>
            <span style={{ color }}>{dash ? "┄" : isLine ? "━" : isHollow ? "○" : "●"}</span> {label}
          </span>
        ))}
        <Zoom what="plot" onZoom={zoom} onFit={() => chart.current.setScale("x", { min: 0, max: last })} />
      </div>
      <div
        class="canvas"
        role="slider"
        tabIndex={0}
        aria-label="Error plot"
        aria-valuemin={0}
        aria-valuemax={last}
        aria-valuenow={layer.index}
        aria-valuetext={layer.name}
        data-range={view && `${view.min} ${view.max}`}
        onKeyDown={step}
      >
        <div ref={element} />
        {isVisible && <div class="marker" style={{ left: `${view.left + share(layer.index) * view.width}px` }} />}
        {view && result.layers[hovered] && (
          <div class={share(hovered) < 0.5 ? "at-right" : "at-left"}>
            <Tip layer={result.layers[hovered]} series={drawn.series} />
          </div>
        )}
      </div>
    </div>
  );
}
