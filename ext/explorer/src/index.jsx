// The two ways in: anywidget calls `render`, and the report's page has an element that holds the data.

import { render } from "preact";
import "uplot/dist/uPlot.min.css";
import "./explorer.css";
import { Explorer } from "./Explorer.jsx";
import { kernelSource, pageSource } from "./sources.js";

/** Show the explorer in `element`, and hide the fixed plot and tables that it replaces. Returns the undo. */
function mount(source, element) {
  const fixed = [...document.querySelectorAll(`.replaced-by-${source.id}`)];
  render(<Explorer source={source} />, element);
  for (const part of fixed) part.classList.add("replaced");
  return () => {
    render(null, element);
    for (const part of fixed) part.classList.remove("replaced");
  };
}

const place = document.querySelector("[data-workbench-explorer]");
if (place) pageSource(place.dataset.workbenchExplorer.split(" ")).then((source) => mount(source, place));

export default { render: ({ model, el }) => mount(kernelSource(model), el) };
