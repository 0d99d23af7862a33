// Adds to a result the look-ups that the views need.

export const RANK = { fault: 4, disputed: 3, imprecise: 2, unchecked: 1, ok: 0 };

export function prepared(result) {
  const layers = result.layers.map((layer, index) => {
    const causes = layer.findings.map((number) => result.findings[number].cause);
    const words = [layer.name, layer.op, layer.output, layer.status, layer.placement, ...causes].join(" ");
    return { ...layer, index, words: words.toLowerCase(), sources: [], readers: [] };
  });
  for (const [source, reader] of result.edges) {
    layers[reader].sources.push(source);
    layers[source].readers.push(reader);
  }
  const samples = result.samples.map((sample) => {
    return { ...sample, words: `${sample.index} ${sample.label} ${sample.status} ${sample.layer}`.toLowerCase() };
  });
  return { ...result, layers, samples, byName: new Map(layers.map((layer) => [layer.name, layer])) };
}

/** Return the rows that hold every word of the query. */
export function search(rows, query) {
  const wanted = query.toLowerCase().split(/\s+/);
  return rows.filter((row) => wanted.every((word) => row.words.includes(word)));
}

/** Return the worse of two layers: by status, and then by accumulated error. */
export function worse(a, b) {
  const order = RANK[a.status] - RANK[b.status] || (b.sqnr ?? Number.MAX_VALUE) - (a.sqnr ?? Number.MAX_VALUE);
  return order >= 0 ? a : b;
}
