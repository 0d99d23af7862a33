// Pans and zooms an SVG drawing with d3-zoom. The wheel needs Ctrl, and a swipe two fingers, so that the page scrolls.

import { select } from "d3-selection";
import { zoom, zoomIdentity, zoomTransform } from "d3-zoom";

function isForDrawing(event) {
  if (event.type === "wheel") return event.ctrlKey || event.metaKey;
  return event.type === "touchstart" ? event.touches.length > 1 : !event.button;
}

export function panning(svg, drawing) {
  const target = select(svg);
  const size = () => svg.getBoundingClientRect();
  const behaviour = zoom()
    .scaleExtent([0.02, 4])
    .extent(() => [
      [0, 0],
      [size().width, size().height],
    ])
    .filter(isForDrawing)
    .wheelDelta((event) => -Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY) / 50, 0.3))
    .clickDistance(4)
    .on("zoom", ({ transform }) => drawing.setAttribute("transform", transform));
  target.call(behaviour).on("dblclick.zoom", null);
  return {
    zoom: (factor) => target.call(behaviour.scaleBy, factor),
    fit({ width, height }) {
      const scale = Math.min(size().width / width, size().height / height, 1);
      target.call(behaviour.transform, zoomIdentity.scale(scale)).call(behaviour.translateTo, width / 2, height / 2);
    },
    /** Move a box to the middle, unless all of it shows and it may stay. */
    show({ x, y, width, height }, mayStay) {
      const [[left, top], [right, bottom]] = [-1, 1].map((side) =>
        zoomTransform(svg).apply([x + (side * width) / 2, y + (side * height) / 2]),
      );
      const shows = left >= 0 && top >= 0 && right <= size().width && bottom <= size().height;
      if (!(shows && mayStay)) target.call(behaviour.translateTo, x, y);
    },
  };
}
