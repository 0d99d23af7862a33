// The colours of the canvases. Each reads on white and on black.

export const STATUS = { ok: "#2f9e74", imprecise: "#d9930d", fault: "#e5484d", disputed: "#c4509e" };
export const [INK, GRID, DEVICE, LOSS, OTHER] = ["#7b8493", "#8883", "#3b82d9", "#9470e0", "#14a5b8"];

const NOT_FINITE = [124, 77, 255];
// Stops from the lowest value to the highest. Only the differences that accuse a layer are yellow or red.
const RAMPS = {
  value: [
    [18, 22, 40],
    [70, 120, 170],
    [245, 248, 250],
  ],
  noise: [
    [125, 150, 180],
    [236, 239, 243],
    [125, 150, 180],
  ],
  fault: [
    [176, 24, 90],
    [242, 177, 52],
    [210, 30, 40],
  ],
};

/** Return red, green and blue for a value between `low` and `high`. */
export function shade(ramp, x, low, high) {
  if (!Number.isFinite(x)) return NOT_FINITE;
  const stops = RAMPS[ramp];
  const at = (high > low ? Math.min(Math.max((x - low) / (high - low), 0), 1) : 0.5) * (stops.length - 1);
  const first = Math.min(Math.floor(at), stops.length - 2);
  return stops[first].map((part, band) => part + (stops[first + 1][band] - part) * (at - first));
}
