// A status as a word in its colour.

import { RANK } from "./results.js";

export const Status = ({ status }) => <span class={`${status} ${status === "ok" ? "toned" : "badge"}`}>{status}</span>;

/** A table's column of statuses, which sorts the worst first. `of` gives the row that has the status. */
export function statusColumn(title, of = (row) => row) {
  const show = (row) => of(row) && <Status status={of(row).status} />;
  return { title, class: "words", key: (row) => RANK[of(row)?.status], show };
}
