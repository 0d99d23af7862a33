// The verdicts of two results, and the layers whose status differs. A report's page has its own.

import { counted, short } from "./format.js";

const LISTED = 12;

export function Pair({ source: { results, changes, sameInputs }, onOpen }) {
  return (
    <section aria-label="Both results">
      {results.map(({ label, word, tone, headline }) => (
        <div key={label} class={`finding verdict ${tone}`}>
          <span class="badge">{word}</span> <b>{headline}</b>
        </div>
      ))}
      {!sameInputs && <p>The two ran on different inputs, so their values cannot be compared.</p>}
      <p>
        {changes.length ? `${counted(changes.length, "layer")} changed: ` : "No layer's status changed."}
        {changes.slice(0, LISTED).map(({ name, statuses }) => (
          <button key={name} type="button" class="link" onClick={() => onOpen(name)}>
            {`${short(name, 48)} (${statuses.join(" → ")})`}
          </button>
        ))}
        {changes.length > LISTED && `and ${changes.length - LISTED} more`}
      </p>
    </section>
  );
}
