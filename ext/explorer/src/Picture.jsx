// One channel of one array as an image. Below it stands its range, or its value at the place that is pointed at.

import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { bitsOf, valuesOf } from "./arrays.js";
import { shade } from "./colors.js";
import { figure } from "./format.js";
import { Prose } from "./Prose.jsx";

const DIGITS = { rounded: 3, f4: 8 };

function rangeOf({ range: [low, high], colors, nonfinite, isDifference, type }, first) {
  const write = (x) => figure(x, type.startsWith("u") ? 16 : 3);
  const isOwn = !isDifference && colors.join() !== first.colors.join();
  return [
    low < high ? `${write(low)} to ${write(high)}` : low !== undefined && `all ${write(low)}`,
    nonfinite > 0 && `${nonfinite} NaN or Inf`,
    isOwn && "own colours",
  ];
}

function valueAt({ type, step }, x) {
  const isRounded = type === "rounded" && step > 0 && Number.isFinite(x);
  return [isRounded ? `≈ ${figure(x)} ±${figure(step / 2, 1)}` : `= ${figure(x, DIGITS[type] ?? 16)}`];
}

export function Picture({ plane, image, pointed, onPoint }) {
  const { width, height, stride, full } = plane;
  const canvas = useRef();
  const values = useMemo(() => valuesOf(image), [image]);
  useLayoutEffect(() => {
    const pixels = new ImageData(width, height);
    const isWrong = bitsOf(image.wrong ?? "");
    const ramp = (at) => (isWrong(at) ? "fault" : image.isDifference ? "noise" : "value");
    for (const [at, x] of values.entries()) pixels.data.set([...shade(ramp(at), x, ...image.colors), 255], 4 * at);
    canvas.current.getContext("2d").putImageData(pixels, 0, 0);
  }, [values, width, height, image]);

  const point = ({ offsetX, offsetY, target }) => {
    const cell = (offset, size, cells) => Math.min(Math.max(Math.floor((offset / size) * cells), 0), cells - 1);
    onPoint([cell(offsetY, target.clientHeight, height), cell(offsetX, target.clientWidth, width)]);
  };
  const [row, column] = pointed ?? [];
  const place = `${stride[0] * stride[1] > 1 ? "near " : ""}[${row * stride[0]}, ${column * stride[1]}] `;
  const words = pointed ? valueAt(image, values[row * width + column]) : rangeOf(image, plane.images[0]);
  return (
    <figure>
      <figcaption>{image.name}</figcaption>
      <canvas
        ref={canvas}
        role="img"
        aria-label={image.name}
        width={width}
        height={height}
        style={{ aspectRatio: Math.min(Math.max(full[1] / full[0], 2 / 3), 4) }}
        onPointerMove={point}
        onPointerDown={point}
        onPointerLeave={({ pointerType }) => pointerType === "mouse" && onPoint(null)}
      />
      <div class="quiet readout">
        {pointed && place}
        <Prose text={words.filter(Boolean).join(", ")} />
      </div>
    </figure>
  );
}
