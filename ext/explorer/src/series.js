// The error plot's lines and dots. Heights are log10 of the relative error, with 0 and ∞ just beyond the two ends.

import { DEVICE, INK, LOSS, OTHER, STATUS } from "./colors.js";
import { INFINITE, percent } from "./format.js";

const MANY = 150; // layers

const line = (label, color, sqnr) => ({ label, color, sqnr, isLine: true });
const dots = (label, color, size, sqnr) => ({ label, color, size, sqnr });
const decibelsOf = (share) => (share > 0 && share < INFINITE ? -20 * Math.log10(share) : null);

function allSeries(result, beside) {
  const small = result.layers.length < MANY ? 6 : 3;
  // A fusion's layers are right in the tapped run, and their error as shipped has dots of its own.
  const tapped = (status) => (layer) => ((layer.isFused ? "ok" : layer.status) === status ? layer.localSqnr : null);
  const otherFault = ({ name }) => (beside?.byName.has(name) ? tapped("fault")(beside.byName.get(name)) : null);
  return [
    line("accumulated", DEVICE, (layer) => layer.sqnr),
    line("accumulated, other result", OTHER, (layer) => beside?.byName.get(layer.name)?.sqnr),
    line("quantization loss", LOSS, (layer) => layer.lossSqnr),
    {
      ...line("resolution", INK, (layer) => decibelsOf(layer.resolution)),
      dash: [2, 3],
      write: (layer) => percent(layer.resolution),
    },
    ...Object.entries(STATUS).map(([status, color]) =>
      dots(`local: ${status}`, color, status === "ok" ? small : 10, tapped(status)),
    ),
    { ...dots("local: fault, other result", OTHER, 11, otherFault), isHollow: true },
    {
      ...dots("wrong without taps", STATUS.fault, 11, (layer) => (layer.isFused ? layer.fusedSqnr : null)),
      isHollow: true,
    },
  ];
}

/** Leave out exact layers between inexact ones, such as shapes. They would make a line zigzag. */
function skipExact(values) {
  const isInexact = (x) => typeof x === "number" && x < INFINITE;
  for (let at = values.findIndex(isInexact), end = values.findLastIndex(isInexact); at < end; at++) {
    if (!isInexact(values[at])) values[at] = null;
  }
}

/** Return the series that have a value, each with its `heights`, and the axis: its ticks and their labels. */
export function seriesOf(result, beside) {
  const found = allSeries(result, beside).map((series) => ({ ...series, values: result.layers.map(series.sqnr) }));
  if (result.layers.length >= MANY) for (const { values } of found.filter((one) => one.isLine)) skipExact(values);
  const shown = found.filter(({ values }) => values.some((x) => typeof x === "number"));
  const powers = shown.flatMap(({ values }) => values.filter((x) => typeof x === "number" && Math.abs(x) < INFINITE));
  const low = Math.floor(-powers.reduce((a, b) => Math.max(a, b), 60) / 20);
  const high = Math.ceil(-powers.reduce((a, b) => Math.min(a, b), 0) / 20);
  const stride = Math.ceil((high - low) / 4);
  const ticks = new Map([[low - stride, "0"]]);
  for (let power = low; power < high + stride; power += stride) ticks.set(power, power ? `1e${power}` : "1");
  const top = Math.max(...ticks.keys()) + stride;
  if (shown.some(({ values }) => values.some((x) => x <= -INFINITE))) ticks.set(top, "∞");
  const height = (x) => (typeof x === "number" ? Math.min(Math.max(-x / 20, low - stride), top) : null);
  const range = [low - 1.4 * stride, Math.max(...ticks.keys()) + 0.9 * stride];
  return { series: shown.map((series) => ({ ...series, heights: series.values.map(height) })), ticks, range };
}
