// Asks a source for the view of one layer's arrays.

import { useLayoutEffect, useState } from "preact/hooks";

/**
 * Return the `view`, or else why it is `waiting`, and a function to ask again. With no `layer` it asks nothing. With no
 * `sample` it tries the `preferred` one first. While another plane is on its way, the last view stays.
 */
export function useView(source, result, layer, { sample, plane, preferred = null }) {
  const [answer, setAnswer] = useState({});
  const [attempt, setAttempt] = useState(0);
  const subject = [source.results.indexOf(result), layer?.index, sample, preferred, attempt].join();
  useLayoutEffect(() => {
    if (!layer) return;
    let isWanted = true;
    const tell = (news) => isWanted && setAnswer({ subject, ...news });
    const ask = (which) => {
      const request = { result: source.results.indexOf(result), layer: layer.index, sample: which, plane };
      return source.tensor(request, (waiting) => tell({ waiting }));
    };
    ask(sample ?? preferred)
      .then((view) => (view.missing && sample === null && preferred !== null ? ask(null) : view))
      .then((view) => tell({ view }));
    return () => {
      isWanted = false;
    };
  }, [source, result, layer, sample, plane, preferred, subject]);
  return { ...(answer.subject === subject && answer), retry: () => setAttempt(attempt + 1) };
}
