// Unpacks the arrays that `images.py` packs.

const NOT_FINITE = 255;
const TYPES = { rounded: Uint8Array, u1: Uint8Array, u2: Uint16Array, f4: Float32Array, f8: Float64Array };

export function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

/** Return a function that tells whether the bit at a position is set. */
export function bitsOf(base64) {
  const bytes = bytesOf(base64);
  return (at) => Boolean((bytes[at >> 3] >> (at & 7)) & 1);
}

/** Return an image's values, row by row. */
export function valuesOf({ data, type, low, step }) {
  const value = (x) => (type === "rounded" && x === NOT_FINITE ? Number.NaN : low + x * step);
  return Float64Array.from(new TYPES[type](bytesOf(data).buffer), value);
}
