// One channel of one array as an image. The value under the pointer shows below it.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { valuesOf } from "./arrays.js";
import { shade } from "./colors.js";
import { figure } from "./format.js";

export function Picture({ image }) {
  const { name, width, height, ramp, colors, stride } = image;
  const canvas = useRef();
  const [pointed, setPointed] = useState("");
  const values = useMemo(() => valuesOf(image), [image]);
  useLayoutEffect(() => {
    const pixels = new ImageData(width, height);
    for (const [at, x] of values.entries()) pixels.data.set([...shade(ramp, x, ...colors), 255], 4 * at);
    canvas.current.getContext("2d").putImageData(pixels, 0, 0);
  }, [values, width, height, ramp, colors]);

  const point = ({ offsetX, offsetY, target }) => {
    const cell = (offset, size, cells) => Math.min(Math.max(Math.floor((offset / size) * cells), 0), cells - 1);
    const [row, column] = [cell(offsetY, target.clientHeight, height), cell(offsetX, target.clientWidth, width)];
    const value = figure(values[row * width + column], { 1: 2, 4: 8, 8: 16 }[image.bytes]);
    const place = `${stride[0] * stride[1] > 1 ? "near " : ""}[${row * stride[0]}, ${column * stride[1]}]`;
    setPointed(`${place} ${image.bytes === 1 ? "≈" : "="} ${value}`);
  };
  const shape = Math.min(Math.max((width * stride[1]) / (height * stride[0]), 2 / 3), 4);
  return (
    <figure>
      <figcaption>{name}</figcaption>
      <canvas
        ref={canvas}
        role="img"
        aria-label={name}
        width={width}
        height={height}
        style={{ aspectRatio: shape }}
        onPointerMove={point}
        onPointerLeave={() => setPointed("")}
      />
      <div class="quiet">{pointed || `${figure(colors[0])} to ${figure(colors[1])}`}</div>
    </figure>
  );
}
