// A layer's arrays: as images of one channel, as ranges and as a histogram.

import { useLayoutEffect, useState } from "preact/hooks";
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
              <td key={at}>{cell}</td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** A plane is one channel of one item. A kernel gives any plane, and a file holds those with the largest errors. */
function Planes({ view, wanted, isLive, onWanted }) {
  const numbers = isLive ? null : view.planes.map((plane) => plane.number);
  const number = wanted ?? view.worst;
  const plane = view.planes.find((one) => one.number === number) ?? view.planes[0];
  const count = numbers?.length ?? view.count;
  return (
    <>
      <div class="controls">
        {count > 1 && (
          <input
            type="range"
            aria-label="Channel"
            max={count - 1}
            value={numbers ? numbers.indexOf(number) : number}
            onInput={({ target }) => onWanted(numbers ? numbers[target.value] : Number(target.value))}
          />
        )}
        <output>{plane.label}</output>
        {number !== view.worst && (
          <button type="button" onClick={() => onWanted(view.worst)}>
            Largest error
          </button>
        )}
        {count < view.count && <span class="quiet">{`This file holds the ${count} worst of ${view.count}.`}</span>}
      </div>
      <div class="pictures">
        {plane.images.map((image) => (
          <Picture key={image.name} image={image} />
        ))}
      </div>
    </>
  );
}

export function Tensor({ source, result, layer, sample }) {
  const [view, setView] = useState(null);
  const [plane, setPlane] = useState(null);
  useLayoutEffect(() => {
    let isWanted = true;
    const request = { result: source.results.indexOf(result), layer: layer.index, sample, plane };
    source.tensor(request).then((answer) => isWanted && setView(answer));
    return () => {
      isWanted = false;
    };
  }, [source, result, layer, sample, plane]);
  if (!view) return <p class="tensor quiet">Waiting for the kernel…</p>;
  if (view.missing) return <p class="tensor quiet">{view.missing}</p>;
  const isOther = sample !== null && sample !== view.sample;
  return (
    <div class="tensor">
      <p class="quiet">
        {view.caption} {isOther && <b>{`This file holds no other ${result.noun} of this layer.`}</b>}
      </p>
      {view.planes.length > 0 && <Planes view={view} wanted={plane} isLive={source.isLive} onWanted={setPlane} />}
      <div class="tables rows">
        <Values label="Ranges" rows={view.ranges} />
        {view.histogram && <Histogram {...view.histogram} />}
        {view.largest.length > 1 && <Values label="Largest errors" rows={view.largest} />}
      </div>
    </div>
  );
}
