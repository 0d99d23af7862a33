// A table that sorts, has pages and selects a row. Its rows are one tab stop, and the arrow keys move among them.
//
// A column has a `title`, a row's sort `key`, and how to `show` that. `words` columns sort upward first.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

const PAGE = 12;
const MOVES = { ArrowDown: 1, ArrowUp: -1, PageDown: PAGE, PageUp: -PAGE, Home: -1e9, End: 1e9, Enter: 0, " ": 0 };
const collator = new Intl.Collator("en", { numeric: true });

function sorted(rows, column, sign) {
  const keyed = rows.map((row) => [column.key(row) ?? null, row]);
  keyed.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null); // what was not measured stays last
    return sign * (typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b));
  });
  return keyed.map(([, row]) => row);
}

function Pager({ start, count, onPage }) {
  const button = (label, to) => (
    <button type="button" aria-disabled={to < 0 || to >= count} onClick={() => to >= 0 && to < count && onPage(to)}>
      {label}
    </button>
  );
  return (
    <p class="controls">
      {button("Previous", start - PAGE)}
      {button("Next", start + PAGE)}
      <span class="quiet">{`${start + 1} to ${Math.min(start + PAGE, count)} of ${count}`}</span>
    </p>
  );
}

export function Table({ label, columns, rows, selected, onSelect, initialOrder = { column: 0, sign: 1 } }) {
  const body = useRef();
  const hadFocus = useRef(false);
  const [order, setOrder] = useState(initialOrder);
  const [paged, setPaged] = useState({});
  const listed = useMemo(() => sorted(rows, columns[order.column], order.sign), [rows, columns, order]);
  const position = listed.findIndex((row) => row.index === selected);
  // The page follows the selection, until the user turns it or sorts.
  const isTurned = paged.rows === rows && paged.selected === selected;
  const start = isTurned ? paged.start : Math.max(position, 0) - (Math.max(position, 0) % PAGE);
  const shown = listed.slice(start, start + PAGE);
  const stop = shown.includes(listed[position]) ? position : start;
  const turn = (to) => setPaged({ rows, selected, start: to });

  useLayoutEffect(() => {
    if (hadFocus.current) body.current.querySelector('[tabindex="0"]')?.focus();
    hadFocus.current = false;
  });
  const move = (event) => {
    if (!(event.key in MOVES)) return;
    event.preventDefault();
    hadFocus.current = true;
    setPaged({});
    onSelect(listed[Math.min(Math.max(stop + MOVES[event.key], 0), listed.length - 1)].index);
  };
  const sort = (column) => {
    const first = columns[column].words || column === 0 ? 1 : -1;
    setOrder({ column, sign: order.column === column ? -order.sign : first });
    turn(0);
  };
  return (
    <div class="rows">
      {/* biome-ignore lint/a11y/noNoninteractiveElementToInteractiveRole: ARIA's own pattern for a data grid */}
      <table role="grid" aria-label={label}>
        <thead>
          <tr>
            {columns.map((column, at) => (
              <th
                key={column.title}
                class={column.class}
                aria-sort={order.column === at ? (order.sign > 0 ? "ascending" : "descending") : undefined}
              >
                <button type="button" onClick={() => sort(at)}>
                  {column.title}
                </button>
              </th>
            ))}
          </tr>
        </thead>
        <tbody ref={body} onKeyDown={move}>
          {shown.map((row, at) => (
            <tr
              key={row.index}
              aria-selected={row.index === selected}
              tabIndex={start + at === stop ? 0 : -1}
              onClick={() => onSelect(row.index)}
            >
              {columns.map((column) => (
                <td key={column.title} class={column.class}>
                  {column.show ? column.show(row) : column.key(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {listed.length > PAGE && <Pager start={start} count={listed.length} onPage={turn} />}
      {listed.length === 0 && <p class="quiet">Nothing matches.</p>}
    </div>
  );
}
