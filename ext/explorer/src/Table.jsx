// A table that sorts, has pages and selects a row. Its rows are one tab stop, and the arrow keys move among them.
//
// A column has a `title`, a row's sort `key`, and how to `show` that. The first click on it lists the worst rows
// first: those with the largest keys, unless it `isUpward`. Until then, the rows keep their order. A click on a row,
// or Enter, calls `onOpen` if there is one.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

const collator = new Intl.Collator("en", { numeric: true });

function sorted(rows, column, sign) {
  const keyed = rows.map((row) => [column.key(row) ?? null, row]);
  keyed.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null); // what was not measured stays last
    return sign * (typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b));
  });
  return keyed.map(([, row]) => row);
}

function Pager({ start, size, count, onPage }) {
  const button = (label, to) => (
    <button type="button" aria-disabled={to < 0 || to >= count} onClick={() => to >= 0 && to < count && onPage(to)}>
      {label}
    </button>
  );
  return (
    <p class="controls">
      {button("Previous", start - size)}
      {button("Next", start + size)}
      <span class="quiet">{`${start + 1} to ${Math.min(start + size, count)} of ${count}`}</span>
    </p>
  );
}

export function Table({ label, columns, rows, selected, onSelect, onOpen = onSelect, size = 12, isRanking = false }) {
  const body = useRef();
  const hadFocus = useRef(false);
  const [order, setOrder] = useState({});
  const [paged, setPaged] = useState({ start: 0 });
  const listed = useMemo(() => {
    const column = columns.find(({ title }) => title === order.title);
    return column ? sorted(rows, column, order.sign) : rows;
  }, [rows, columns, order]);
  const position = listed.findIndex((row) => row.index === selected);
  // The page follows the selection, until the user turns it or sorts. A ranking stays where it is.
  const isTurned = isRanking || (paged.rows === rows && paged.selected === selected);
  const start = isTurned ? paged.start : Math.max(position, 0) - (Math.max(position, 0) % size);
  const shown = listed.slice(start, start + size);
  const stop = shown.includes(listed[position]) ? position : start;
  const turn = (to) => setPaged({ rows, selected, start: to });

  useLayoutEffect(() => {
    if (hadFocus.current) body.current.querySelector('[tabindex="0"]')?.focus();
    hadFocus.current = false;
  });
  const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: size, PageUp: -size, Home: -1e9, End: 1e9, Enter: 0, " ": 0 };
  const move = (event) => {
    if (!(event.key in moves) || event.shiftKey || event.ctrlKey || event.altKey) return;
    event.preventDefault();
    hadFocus.current = event.key !== "Enter";
    const to = Math.min(Math.max(stop + moves[event.key], 0), listed.length - 1);
    setPaged({ start: to - (to % size) });
    (event.key === "Enter" ? onOpen : onSelect)(listed[to].index);
  };
  const sort = ({ title, isUpward }) => {
    setOrder({ title, sign: order.title === title ? -order.sign : isUpward ? 1 : -1 });
    turn(0);
  };
  return (
    <div class="rows">
      {/* biome-ignore lint/a11y/noNoninteractiveElementToInteractiveRole: ARIA's own pattern for a data grid */}
      <table role="grid" aria-label={label}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th
                key={column.title}
                class={column.class}
                aria-sort={order.title === column.title ? (order.sign > 0 ? "ascending" : "descending") : undefined}
              >
                <button type="button" onClick={() => sort(column)}>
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
              onClick={() => onOpen(row.index)}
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
      {listed.length > size && <Pager start={start} size={size} count={listed.length} onPage={turn} />}
      {listed.length === 0 && <p class="quiet">Nothing matches.</p>}
    </div>
  );
}
