// Where the explorer gets its data: from the page that holds it, or from a notebook's kernel.
//
// A source has `results`, and `tensor(request, onWaiting)`, which promises the view of one layer's arrays. `publish`
// hands it the user's selection, and `subscribe` tells of a selection that was made outside the explorer.

import { bytesOf } from "./arrays.js";
import { prepared } from "./results.js";

const SILENCE = 4000; // milliseconds; a kernel at work sends a sign each second
const AT_WORK = "The kernel is at work…";
const SILENT = "The kernel does not answer. If it is busy with a cell, wait. If it was restarted, run the cells again.";

function unpacked(packed) {
  return new Response(new Blob([bytesOf(packed)]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** The page's first part has the results. Each further one has some layers' arrays, and is unpacked on demand. */
export async function pageSource(parts) {
  const data = prepared(await unpacked(parts[0]));
  const { results } = data;
  const opened = [];
  const selectionIn = (hash) => {
    const number = (key) => hash.match(`${key}[-=](\\d+)`)?.[1];
    const swapped = results.length > 1 && hash.includes("swapped");
    const { layers, samples } = results[Number(swapped)];
    const layer = layers[number("layer")]?.name;
    return layer === undefined ? null : { layer, sample: samples[number("sample")]?.index ?? null, swapped };
  };
  return {
    ...data,
    id: "page",
    initial: selectionIn(location.hash) ?? data.initial,
    async tensor({ result, layer, sample }) {
      const [part, at] = results[result].places[layer];
      opened[part] ??= unpacked(parts[part]);
      const view = (await opened[part])[at];
      if (view.missing || sample === null || sample === view.sample) return view;
      return { missing: `This file holds the layer's values on one ${results[result].noun} only.`, kept: view.sample };
    },
    // The address holds the selection, so that Back, a reload and a copied link bring it back.
    publish({ layer, sample, swapped }) {
      const { index } = results[Number(swapped)].byName.get(layer);
      location.hash = [`layer=${index}`, sample !== null && `sample=${sample}`, swapped && "swapped"]
        .filter(Boolean)
        .join("&");
    },
    subscribe(show, open) {
      const listening = new AbortController();
      const follow = (event) => {
        const selection = selectionIn(event.target.closest("a[href^='#']")?.getAttribute("href") ?? "");
        if (!selection) return;
        event.preventDefault();
        open(selection);
      };
      document.addEventListener("click", follow, listening);
      addEventListener("hashchange", () => show(selectionIn(location.hash) ?? data.initial), listening);
      return () => listening.abort();
    },
  };
}

export function kernelSource(model) {
  const traits = { layer: "layer", sample: "sample", swapped: "_swapped" };
  const selection = () => Object.fromEntries(Object.entries(traits).map(([key, name]) => [key, model.get(name)]));
  return {
    ...prepared(JSON.parse(model.get("_data"))),
    id: model.get("_id"),
    initial: selection(),
    isLive: true,
    tensor: (request, onWaiting) =>
      new Promise((resolve) => {
        const id = Math.random();
        let timer = setTimeout(onWaiting, SILENCE, SILENT);
        const listen = (reply) => {
          if (reply.id !== id) return;
          clearTimeout(timer);
          if (reply.view) {
            model.off("msg:custom", listen);
            resolve(JSON.parse(reply.view));
          } else {
            timer = setTimeout(onWaiting, SILENCE, SILENT);
            onWaiting(AT_WORK);
          }
        };
        model.on("msg:custom", listen);
        ifConnected(() => model.send({ id, ...request }));
      }),
    publish: (chosen) =>
      ifConnected(() => {
        for (const [key, name] of Object.entries(traits)) model.set(name, chosen[key]);
        model.save_changes();
      }),
    subscribe(show) {
      const events = Object.values(traits).map((name) => `change:${name}`);
      const listener = () => show(selection());
      for (const event of events) model.on(event, listener);
      return () => {
        for (const event of events) model.off(event, listener);
      };
    },
  };
}

/** A notebook throws at a message to a kernel that is gone. The user is told when no answer comes. */
function ifConnected(send) {
  try {
    send();
  } catch (error) {
    console.debug(error);
  }
}
