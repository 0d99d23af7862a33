// Numbers and names as text. JSON has neither NaN nor infinity: null is "not measured", and INFINITE stands for ∞.

export const INFINITE = 1e308;

function written(x, write) {
  if (x === null || x === undefined) return "";
  if (Number.isNaN(x)) return "NaN";
  return Math.abs(x) >= INFINITE ? `${x < 0 ? "-" : ""}∞` : write(x);
}

export function figure(x, digits = 3) {
  return written(x, () => {
    const rounded = Number(x.toPrecision(digits));
    const isPlain = x === 0 || (Math.abs(x) >= 1e-3 && Math.abs(x) < 10 ** Math.max(digits, 5));
    return isPlain ? String(rounded) : rounded.toExponential();
  });
}

export const fixed = (x, digits) => written(x, () => x.toFixed(digits));
export const percent = (x) => written(x, () => `${x < 0.1 ? figure(100 * x, 2) : Math.round(100 * x)}%`);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Return one of a layer's errors, with its unit if the layer is quantized. */
export function error(layer, x) {
  return layer.inSteps && x !== null ? `${figure(x)} ${x === 1 ? "step" : "steps"}` : figure(x);
}

/** Shorten a name. The end is kept, because it says the most. */
export const short = (name, length) => (name.length <= length ? name : `…${name.slice(1 - length)}`);
