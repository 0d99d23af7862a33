// Where the explorer gets its data: from the page that holds it, or from a notebook's kernel.
//
// A source has `results`, and `tensor(request)`, which promises the view of one layer's arrays. `publish` hands it
// the user's selection, and `subscribe` tells of a selection that was made outside the explorer.

import { bytesOf } from "./arrays.js";
import { prepared } from "./results.js";

function unpacked(packed) {
  return new Response(new Blob([bytesOf(packed)]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** The page's first part has the results. Each further part has the arrays of some layers, and is unpacked on demand. */
export async function pageSource(parts) {
  const results = (await unpacked(parts[0])).map(prepared);
  const opened = [];
  const layerOf = (hash) => results[0].layers[hash.match(/^#layer-(\d+)$/)?.[1]];
  return {
    id: "page",
    results,
    initial: { layer: layerOf(location.hash)?.name },
    async tensor({ result, layer }) {
      const [part, at] = results[result].places[layer];
      opened[part] ??= unpacked(parts[part]);
      return (await opened[part])[at];
    },
    publish() {},
    subscribe(select) {
      const follow = (event) => {
        const layer = layerOf(event.target.closest("a[href]")?.getAttribute("href") ?? "");
        if (layer) select({ layer: layer.name, scroll: true });
      };
      document.addEventListener("click", follow);
      return () => document.removeEventListener("click", follow);
    },
  };
}

export function kernelSource(model) {
  const selection = () => ({ layer: model.get("layer"), sample: model.get("sample") });
  return {
    id: model.get("_id"),
    results: JSON.parse(model.get("_results")).map(prepared),
    initial: selection(),
    isLive: true,
    tensor: (request) =>
      new Promise((resolve) => {
        const id = Math.random();
        const listen = (reply) => {
          if (reply.id !== id) return;
          model.off("msg:custom", listen);
          resolve(JSON.parse(reply.view));
        };
        model.on("msg:custom", listen);
        model.send({ id, ...request });
      }),
    publish({ layer, sample }) {
      model.set("layer", layer);
      model.set("sample", sample);
      model.save_changes();
    },
    subscribe(select) {
      const listeners = ["layer", "sample"].map((key) => [`change:${key}`, () => select({ [key]: model.get(key) })]);
      for (const [event, listener] of listeners) model.on(event, listener);
      return () => {
        for (const [event, listener] of listeners) model.off(event, listener);
      };
    },
  };
}
