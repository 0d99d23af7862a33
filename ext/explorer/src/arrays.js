// Unpacks the arrays that `tensor_view.py` packs.

const NOT_FINITE = 255;

export function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

/** Return an image's values, row by row. One with a `step` holds them rounded to 8 bits. */
export function valuesOf({ data, low, step, bytes }) {
  const packed = bytesOf(data);
  if (bytes > 1) return new (bytes === 4 ? Float32Array : Float64Array)(packed.buffer);
  return Float64Array.from(packed, (level) => (level === NOT_FINITE ? Number.NaN : low + level * step));
}
