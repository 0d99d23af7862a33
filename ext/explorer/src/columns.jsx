// The kinds of column that the tables share. Table.jsx says what a column is.

import { fixed } from "./format.js";

export const position = { title: "#", key: (row) => row.index, isUpward: true };

/** A column of users' text. A name takes one line and loses its start, and other text wraps. */
export function text(title, key, kind = "name") {
  const show = (row) => <bdi title={row[key]}>{row[key]}</bdi>;
  return { title, class: `words ${kind}`, isUpward: true, key: (row) => row[key] || null, show };
}

/** A column of figures, worst if largest. Phones leave out a `wide` one, and narrow windows a `spare` one. */
export function number(title, key, write, more = {}) {
  return { title, class: "wide", key, show: (row) => write(key(row), row), ...more };
}

/** A column of SQNRs, of which the lowest is the worst. */
export const decibels = (title, key, more = {}) => number(title, key, (x) => fixed(x, 1), { isUpward: true, ...more });

/** Return the columns for which some row has a value. */
export const filled = (columns, rows) => columns.filter(({ key }) => rows.some((row) => (key(row) ?? null) !== null));
