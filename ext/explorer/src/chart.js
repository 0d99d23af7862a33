// The error plot on a canvas. uPlot draws it, and zooms to a range that is dragged.

import uPlot from "uplot";
import { GRID, INK, STATUS } from "./colors.js";
import { short } from "./format.js";

const HEIGHT = 200;
const REACH = 12; // pixels within which an accused layer's dot attracts the pointer

function look({ label, color, isLine, isHollow, size, dash }) {
  if (isLine) return { label, stroke: color, width: 1.5, dash, spanGaps: true, points: { show: false } };
  const points = { show: true, size, stroke: color, width: isHollow ? 2 : 0, fill: isHollow ? "#0000" : color };
  return { label, stroke: color, paths: () => null, points };
}

/** Return the index of the layer at the pointer. Among thousands, an accused one nearby is meant. */
function pointed(chart, layers, accused) {
  const { left } = chart.cursor;
  if (left < 0) return null;
  const distance = (layer) => Math.abs(chart.valToPos(layer.index, "x") - left);
  const nearest = layers[Math.min(Math.max(Math.round(chart.posToVal(left, "x")), 0), layers.length - 1)];
  const isDense = chart.valToPos(1, "x") - chart.valToPos(0, "x") < REACH / 2;
  const near = isDense ? accused.filter((layer) => distance(layer) < REACH) : [];
  return (near.sort((a, b) => distance(a) - distance(b))[0] ?? nearest).index;
}

/** Write the name of the headline's layer above the dots. */
function nameHeadline(chart, layer) {
  const { ctx, bbox } = chart;
  const x = chart.valToPos(layer.index, "x", true);
  if (x < bbox.left || x > bbox.left + bbox.width) return;
  ctx.save();
  ctx.font = `600 ${12 * uPlot.pxRatio}px system-ui, sans-serif`;
  ctx.fillStyle = STATUS[layer.status] ?? INK;
  ctx.textAlign = ["left", "center", "right"][Math.min(Math.floor((3 * (x - bbox.left)) / bbox.width), 2)];
  ctx.textBaseline = "top";
  ctx.fillText(short(layer.name, 40), x, bbox.top);
  ctx.restore();
}

export function newChart(element, result, { series, ticks, range }, { onHover, onSelect, onDraw }) {
  const { layers } = result;
  const accused = layers.filter((layer) => layer.findings.length && layer.status !== "ok");
  const axis = { stroke: INK, grid: { stroke: GRID, width: 1 }, ticks: { show: false }, labelFont: "12px system-ui" };
  const margin = Math.max(0.5, layers.length / 100);
  const padded = (_, low, high) =>
    low <= 0 && high >= layers.length - 1 ? [-margin, layers.length - 1 + margin] : [low, high];
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: true, dist: 6 } },
    scales: { x: { time: false, range: padded }, y: { range: () => range } },
    series: [{}, ...series.map(look)],
    axes: [
      { ...axis, size: 24, incrs: [1, 10, 100, 1e3, 1e4, 1e5].flatMap((x) => [x, 2 * x, 5 * x]) },
      {
        ...axis,
        size: 44,
        label: "relative RMS error",
        labelSize: 16,
        splits: () => [...ticks.keys()],
        values: () => [...ticks.values()],
      },
    ],
    hooks: {
      setCursor: [(chart) => onHover(pointed(chart, layers, accused))],
      draw: [(chart) => result.findings.length && nameHeadline(chart, result.byName.get(result.first)), onDraw],
    },
  };
  const chart = new uPlot(options, [layers.map((layer) => layer.index), ...series.map((one) => one.heights)], element);
  chart.over.addEventListener("click", (event) => {
    chart.setCursor({ left: event.clientX - chart.over.getBoundingClientRect().left, top: 0 }); // a tap has no hover
    onSelect(pointed(chart, layers, accused));
  });
  const resizing = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: HEIGHT }));
  resizing.observe(element);
  chart.hooks.destroy = [() => resizing.disconnect()];
  return chart;
}
