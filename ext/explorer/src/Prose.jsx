// Text in which no line breaks inside a number, as it would at the minus of 2e-06.

const SMALL_NUMBER = /(-?\d[\d.]*e-\d+)/;

export function Prose({ text }) {
  return text.split(SMALL_NUMBER).map((part, at) => (at % 2 ? <span class="number">{part}</span> : part));
}
