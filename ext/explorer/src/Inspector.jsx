// All that is known of the selected layer.

import { short } from "./format.js";
import { Status } from "./Status.jsx";
import { Tensor } from "./Tensor.jsx";

const MOST_NEIGHBOURS = 8;

function Neighbours({ label, layers, onSelect }) {
  if (!layers.length) return null;
  return (
    <>
      <dt>{label}</dt>
      <dd>
        {layers.slice(0, MOST_NEIGHBOURS).map(({ name }) => (
          <button key={name} type="button" class="link" onClick={() => onSelect(name)}>
            {short(name, 48)}
          </button>
        ))}
        {layers.length > MOST_NEIGHBOURS && `and ${layers.length - MOST_NEIGHBOURS} more`}
      </dd>
    </>
  );
}

export function Inspector({ source, result, name, sample, onSelect }) {
  const layer = result.byName.get(name);
  if (!layer) return <p class="quiet">{`${result.label} has no layer of this name.`}</p>;
  const findings = layer.findings.map((number) => result.findings[number]);
  const facts = [...findings.map(({ cause, evidence }) => [`Cause: ${cause}`, evidence]), ...layer.facts];
  const neighbours = (indices) => indices.map((index) => result.layers[index]);
  return (
    <section class="inspector" aria-label="Selected layer">
      <h3>
        <Status status={layer.status} /> <span title={name}>{short(name, 120)}</span>{" "}
        <span class="quiet">{source.results.length > 1 ? `${layer.op} · ${result.label}` : layer.op}</span>
      </h3>
      <div class="facts">
        <p>{layer.standing}</p>
        <dl>
          {facts.map(([label, text]) => (
            <>
              <dt>{label}</dt>
              <dd>{text}</dd>
            </>
          ))}
          <Neighbours label="Reads" layers={neighbours(layer.sources)} onSelect={onSelect} />
          <Neighbours label="Read by" layers={neighbours(layer.readers)} onSelect={onSelect} />
        </dl>
      </div>
      <Tensor key={`${layer.index} ${sample}`} source={source} result={result} layer={layer} sample={sample} />
    </section>
  );
}
