// Sorts and filters the report's tables. Everything can be read without this.

const ORDERS = ["ascending", "descending"];
const collator = new Intl.Collator("en", { numeric: true });

function keyOf(cell, words) {
  const text = cell.dataset.key ?? cell.textContent.trim();
  if (text === "") return null;
  return words && !cell.dataset.key ? text : parseFloat(text.replace("∞", "Infinity"));
}

// Only PAGE_ROWS rows are in the page at a time, since a browser takes seconds to lay out thousands.
class Table {
  constructor(element) {
    this.element = element;
    this.bodies = [...element.tBodies];
    this.matches = () => true;
    this.pager = document.createElement("p");
    this.previous = button("Previous", () => this.show(this.start - PAGE_ROWS));
    this.next = button("Next", () => this.show(this.start + PAGE_ROWS));
    this.range = document.createElement("span");
    this.pager.append(this.previous, this.range, this.next);
    element.parentNode.after(this.pager);
    for (const heading of element.tHead.rows[0].cells) {
      heading.replaceChildren(button(heading.textContent));
      heading.addEventListener("click", () => this.sort(heading));
    }
    this.show(0);
  }

  get listed() {
    return this.bodies.filter(this.matches);
  }

  show(start) {
    const listed = this.listed;
    const shown = listed.slice(start, start + PAGE_ROWS);
    this.element.replaceChildren(this.element.tHead);
    for (const body of shown) body.hidden = false;
    this.element.append(...shown);
    this.element.parentNode.scrollTop = 0;
    this.start = start;
    this.pager.hidden = listed.length <= PAGE_ROWS;
    this.previous.disabled = start === 0;
    this.next.disabled = start + PAGE_ROWS >= listed.length;
    this.range.textContent = ` ${start + 1} to ${start + shown.length} of ${listed.length} `;
  }

  sort(heading) {
    const words = heading.classList.contains("words");
    const [first, second] = words || heading.cellIndex === 0 ? ORDERS : [...ORDERS].reverse();
    const order = heading.getAttribute("aria-sort") === first ? second : first;
    const sign = order === ORDERS[0] ? 1 : -1;
    for (const cell of heading.parentNode.cells) cell.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);
    const keyed = this.bodies.map((body) => [keyOf(body.rows[0].cells[heading.cellIndex], words), body]);
    keyed.sort(([a], [b]) => {
      if (a === null || b === null) return (a === null) - (b === null); // what was not measured stays last
      return sign * (typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b));
    });
    this.bodies = keyed.map(([, body]) => body);
    this.show(0);
  }
}

function button(label, onclick = null) {
  return Object.assign(document.createElement("button"), { textContent: label, onclick });
}

const tables = [...document.querySelectorAll(".sortable")].map((element) => new Table(element));
const layers = tables.find((table) => table.element.id === "layers");
const filters = document.querySelector(".filters");
const search = document.getElementById("search");
const selects = [...filters.querySelectorAll("select")];

function filter() {
  const wanted = search.value.toLowerCase().split(/\s+/);
  layers.matches = (body) => {
    const words = `${body.querySelector("summary").textContent} ${body.dataset.op} ${body.dataset.output}`;
    const chosen = selects.every((select) => !select.value || body.dataset[select.id] === select.value);
    return chosen && wanted.every((word) => words.toLowerCase().includes(word));
  };
  layers.show(0);
  document.getElementById("matches").value = `${layers.listed.length} of ${layers.bodies.length} layers`;
}

// A link to a layer or a finding opens it, whatever was filtered out, on another page or folded.
function reveal(hash) {
  const layer = layers.bodies.find((body) => body.id === hash.slice(1));
  if (layer && !layer.isConnected) {
    for (const control of [search, ...selects]) control.value = "";
    filter();
    layers.show(Math.floor(layers.bodies.indexOf(layer) / PAGE_ROWS) * PAGE_ROWS);
  }
  const target = layer ?? document.getElementById(hash.slice(1));
  for (let part = layer?.querySelector("details") ?? target; part; part = part.parentElement) {
    if (part.matches("details")) part.open = true;
  }
  target?.scrollIntoView({ block: "center" });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (link) reveal(link.getAttribute("href"));
});
filters.addEventListener("input", filter);
filters.hidden = false;
filter();
reveal(location.hash);
