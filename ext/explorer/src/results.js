// Adds to the results the look-ups that the views need.

export const RANK = { fault: 4, disputed: 3, imprecise: 2, unchecked: 1, ok: 0 };

function withLookUps(result) {
  const layers = result.layers.map((layer, index) => {
    const causes = layer.findings.map((number) => result.findings[number].cause);
    const words = [layer.name, layer.op, layer.output, layer.status, layer.placement, ...causes].join(" ");
    return { ...layer, index, words: words.toLowerCase(), sources: [], readers: [] };
  });
  for (const [source, reader] of result.edges) {
    layers[reader].sources.push(source);
    layers[source].readers.push(reader);
  }
  const worstSamples = result.samples.map((sample) => {
    return { ...sample, words: `${sample.index} ${sample.label} ${sample.status} ${sample.layer}`.toLowerCase() };
  });
  const samples = worstSamples.toSorted((a, b) => a.index - b.index);
  const worse = result.worse.map((row) => ({ ...samples[row.index], ...row }));
  const byName = new Map(layers.map((layer) => [layer.name, layer]));
  return { ...result, layers, samples, worstSamples, worse, byName };
}

export const prepared = (data) => ({ ...data, results: data.results.map(withLookUps) });

/** Return the rows that hold every word of the query. */
export function search(rows, query, wordsOf = (row) => row.words) {
  const wanted = query.toLowerCase().split(/\s+/);
  return rows.filter((row) => wanted.every((word) => wordsOf(row).includes(word)));
}

/** Return the worse of two layers: by status, and then by accumulated error. */
export function worse(a, b) {
  const order = RANK[a.status] - RANK[b.status] || (b.sqnr ?? Number.MAX_VALUE) - (a.sqnr ?? Number.MAX_VALUE);
  return order >= 0 ? a : b;
}
