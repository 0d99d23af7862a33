// The values of golden and of the device, on a logarithmic count.

import { DEVICE, INK } from "./colors.js";
import { figure } from "./format.js";

export function Histogram({ low, high, golden, device }) {
  const top = Math.log1p(Math.max(...golden, ...device, 1));
  const outline = (counts) => `M0 1${counts.map((count) => `V${1 - Math.log1p(count) / top}h1`).join("")}V1`;
  return (
    <figure class="histogram">
      <figcaption>
        all channels: <span style={{ color: INK }}>■</span> golden <span style={{ color: DEVICE }}>━</span> device
      </figcaption>
      <svg viewBox={`0 -0.05 ${golden.length} 1.05`} preserveAspectRatio="none" role="img" aria-label="Histogram">
        <path d={outline(golden)} fill={INK} opacity="0.45" />
        <path d={outline(device)} fill="none" stroke={DEVICE} stroke-width="1.5" vector-effect="non-scaling-stroke" />
      </svg>
      <div class="quiet">
        <span>{figure(low)}</span>
        <span>{figure(high)}</span>
      </div>
    </figure>
  );
}
