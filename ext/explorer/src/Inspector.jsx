// All that is known of the selected layer: over all samples or, if one is chosen, on that one alone.

import { useState } from "preact/hooks";
import { short } from "./format.js";
import { Prose } from "./Prose.jsx";
import { worse } from "./results.js";
import { Status } from "./Status.jsx";
import { Tensor } from "./Tensor.jsx";
import { useView } from "./view.js";

const MOST_LINKS = 8;

function Links({ label, names, onLayer }) {
  if (!names.length) return null;
  return (
    <>
      <dt>{label}</dt>
      <dd>
        {names.slice(0, MOST_LINKS).map((name) => (
          <button key={name} type="button" class="link" onClick={() => onLayer(name)}>
            {short(name, 48)}
          </button>
        ))}
        {names.length > MOST_LINKS && `and ${names.length - MOST_LINKS} more`}
      </dd>
    </>
  );
}

/** Return what a sample's row says of a layer whose own figures on that sample are not at hand. */
function fromSample({ noun }, layer, row) {
  const known = { figures: [], findings: [] };
  if (row?.status === "unchecked") return { ...known, standing: `The layers were not checked on this ${noun}.` };
  if (row?.status === "ok") return { ...known, standing: `No layer fails its check on this ${noun}.` };
  if (row?.layer === layer.name) return { ...known, status: row.status, standing: `It is this ${noun}'s worst layer.` };
  return { ...known, standing: "" };
}

function Facts({ result, layer, said, row, onLayer }) {
  const findings = said.findings.map((number) => result.findings[number]);
  const causes = findings.map(({ cause, evidence, sample }) => {
    if (row && row.index !== sample) return ["Cause", `${cause}, as found on ${result.noun} ${sample}`];
    return [`Cause: ${cause}${result.samples.length > 1 ? `, on ${result.noun} ${sample}` : ""}`, evidence];
  });
  const others = (names) => [...new Set(names)].filter((name) => name !== layer.name && result.byName.has(name));
  const named = (indices) => indices.map((index) => result.layers[index].name);
  return (
    <div class="facts">
      <p>{said.standing}</p>
      <dl>
        <Links label={`Worst layer on this ${result.noun}`} names={others([row?.layer])} onLayer={onLayer} />
        <Links label="The error shows in" names={others(findings.map(({ at }) => at))} onLayer={onLayer} />
        {[...causes, ...said.figures, ...layer.facts].map(([label, text]) => (
          <>
            <dt>{label}</dt>
            <dd>
              <Prose text={text} />
            </dd>
          </>
        ))}
        <Links label="Reads" names={named(layer.sources)} onLayer={onLayer} />
        <Links label="Read by" names={named(layer.readers)} onLayer={onLayer} />
      </dl>
    </div>
  );
}

function Inspector({ source, result, name, sample, answer, plane, onPlane, onLayer, onSample }) {
  const layer = result.byName.get(name);
  if (!layer) return <p class="quiet">{`${result.label} has no layer of this name.`}</p>;
  const row = result.samples[sample];
  const isWhole = sample === null || (result.samples.length <= 1 && !sample);
  const said = isWhole ? layer : (answer.view?.own ?? fromSample(result, layer, row));
  const scope = isWhole ? result.samples.length > 1 && result.scope : `on ${result.noun} ${sample}`;
  return (
    <section class="inspector" aria-label="Selected layer">
      <h3>
        {said.status && <Status status={said.status} />} <span title={name}>{short(name, 120)}</span>{" "}
        <span class="quiet">
          {[layer.op, source.results.length > 1 && result.label, scope, row?.label && short(row.label, 40)]
            .filter(Boolean)
            .join(" · ")}
        </span>
      </h3>
      {!isWhole && (
        <p class="choice">
          <button type="button" onClick={() => onSample(null)}>{`Back to all ${result.noun}s`}</button>
        </p>
      )}
      <Facts result={result} layer={layer} said={said} row={row} onLayer={onLayer} />
      <Tensor {...answer} noun={result.noun} isLive={source.isLive} {...{ plane, onPlane, onSample }} />
    </section>
  );
}

/** Of two results, the one that is worse in this layer leads: the other shows its sample and its channel. */
export function Inspectors({ results, ...shared }) {
  const { source, name, sample } = shared;
  const [chosen, setChosen] = useState({});
  const layers = results.map((result) => result.byName.get(name));
  const leader = layers.indexOf(layers.filter(Boolean).reduce(worse));
  const wanted = chosen.name === name ? chosen.plane : null;
  const first = useView(source, results[leader], layers[leader], { sample, plane: wanted });
  const plane = wanted ?? first.view?.worst ?? null;
  const second = useView(source, results[1 - leader], first.view && layers[1 - leader], {
    sample,
    plane,
    preferred: source.sameInputs && sample === null ? first.view?.sample : null,
  });
  const views = [first.view, second.view];
  return (
    <>
      {views.every((view) => view?.planes) && views[0].sample !== views[1].sample && (
        <p class="warning imprecise toned">The pictures are of different {results[0].noun}s, so do not compare them.</p>
      )}
      {results.map((result, at) => (
        <Inspector
          {...shared}
          key={result.label}
          result={result}
          answer={at === leader ? first : { waiting: first.waiting, ...second }}
          plane={plane}
          onPlane={(number) => setChosen({ name, plane: number })}
        />
      ))}
    </>
  );
}
