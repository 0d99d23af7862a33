// A layer's arrays: as images of one channel, as ranges and as a histogram.

import { useState } from "preact/hooks";
import { Histogram } from "./Histogram.jsx";
import { Picture } from "./Picture.jsx";

function Values({ label, rows: [titles, ...rows] }) {
  return (
    <table aria-label={label}>
      <thead>
        <tr>
          {titles.map((title) => (
            <th key={title}>{title}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={row[0]}>
            {row.map((cell, at) => (
              <td key={at} class={cell.includes("[") ? "shape" : undefined}>
                {cell}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function Pictures({ plane }) {
  const [pointed, onPoint] = useState(null);
  const { stride, full, images } = plane;
  const notes = [
    stride[0] * stride[1] > 1 &&
      `Reduced from ${full.join(" × ")}: a pixel is the value with the largest error among ${stride.join(" × ")}.`,
    images[0].type === "rounded" && "The pictures are rounded to 8 bits.",
    images.some((image) => image.wrong) && "Yellow and red mark the wrong values.",
    images.some((image) => image.nonfinite) && "Violet is NaN or Inf.",
  ];
  return (
    <>
      <div class="pictures">
        {images.map((image) => (
          <Picture key={image.name} {...{ plane, image, pointed, onPoint }} />
        ))}
      </div>
      <p class="quiet legend">{notes.filter(Boolean).join(" ")}</p>
    </>
  );
}

/** A plane is one channel of one item. A kernel gives any plane, and a file holds those with the largest errors. */
function Planes({ view, wanted, isLive, onWanted }) {
  const held = (number) => view.planes.find((one) => one.number === number);
  const plane = held(wanted) ?? held(view.worst) ?? view.planes[0];
  const numbers = isLive ? null : view.planes.map(({ number }) => number);
  const count = numbers?.length ?? view.count;
  return (
    <>
      <div class="controls">
        {count > 1 && (
          <input
            type="range"
            aria-label="Channel"
            max={count - 1}
            value={numbers ? numbers.indexOf(plane.number) : wanted}
            onInput={({ target }) => onWanted(numbers ? numbers[target.value] : Number(target.value))}
          />
        )}
        <output>{plane.label}</output>
        {plane.number !== view.worst && (
          <button type="button" onClick={() => onWanted(view.worst)}>
            Largest error
          </button>
        )}
        {count < view.count && <span class="quiet">{`This file holds the ${count} worst of ${view.count}.`}</span>}
      </div>
      <Pictures key={[view.caption, view.ranges].join()} plane={plane} />
    </>
  );
}

export function Tensor({ view, waiting, retry, noun, isLive, plane, onPlane, onSample }) {
  if (!view) return <output class="waiting quiet">{waiting ?? (isLive && "Waiting for the kernel…")}</output>;
  if (view.missing) {
    return (
      <p class="tensor quiet">
        {view.missing}{" "}
        {typeof view.kept === "number" && (
          <button type="button" onClick={() => onSample(view.kept)}>{`Show ${noun} ${view.kept}`}</button>
        )}
        {view.mayPass && (
          <button type="button" onClick={retry}>
            Try again
          </button>
        )}
      </p>
    );
  }
  return (
    <div class="tensor">
      <p class="quiet">{view.caption}</p>
      {view.planes.length > 0 && <Planes view={view} wanted={plane} isLive={isLive} onWanted={onPlane} />}
      <div class="tables rows">
        <Values label="Ranges" rows={view.ranges} />
        {view.histogram && <Histogram {...view.histogram} />}
        {view.largest.length > 1 && <Values label="Largest errors" rows={view.largest} />}
      </div>
    </div>
  );
}
