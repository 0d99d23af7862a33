// Buttons that zoom, for a keyboard or a phone.

export function Zoom({ what, onZoom, onFit, children }) {
  return (
    <span class="zoom">
      <button type="button" aria-label={`Zoom into the ${what}`} onClick={() => onZoom(2)}>
        +
      </button>
      <button type="button" aria-label={`Zoom out of the ${what}`} onClick={() => onZoom(1 / 2)}>
        −
      </button>
      <button type="button" aria-label={`Show the whole ${what}`} onClick={onFit}>
        All
      </button>
      {children}
    </span>
  );
}
