"use strict";
// What every page does: its tables sort, and a print shows what was closed.

// A cell sorts by its `data-sort`, or else by the number that its text starts with, or else as text.
function sortKey(cell) {
  const text = (cell.dataset.sort ?? cell.textContent).trim();
  const number = parseFloat(text.replaceAll(",", "").replace(/^(-?)inf$/, "$1Infinity"));
  return Number.isNaN(number) ? text.replace(/^-$/, "") : number;
}

// Empty cells come last in both directions.
function sortRows(table, column, direction) {
  const keyed = [...table.tBodies[0].rows].map((row) => [sortKey(row.cells[column]), row]);
  keyed.sort(([a], [b]) => {
    if (a === "" || b === "") return (a === "") - (b === "");
    if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
    return direction * (typeof a === "number" ? (a > b) - (a < b) : a.localeCompare(b, "en", { numeric: true }));
  });
  for (const [, row] of keyed) table.tBodies[0].append(row);
}

for (const head of document.querySelectorAll(".sortable > thead > tr:last-child > th:not(.unsorted)")) {
  const button = Object.assign(document.createElement("button"), { className: "sort" });
  button.append(...head.childNodes);
  head.append(button);
  button.addEventListener("click", () => {
    const first = head.dataset.first ?? "ascending";
    const order = { ascending: "descending", descending: "ascending" }[head.ariaSort] ?? first;
    for (const other of head.parentElement.cells) other.ariaSort = other === head ? order : null;
    sortRows(head.closest("table"), head.cellIndex, order === "ascending" ? 1 : -1);
  });
}

addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open], .optional)");
  closed.forEach((details) => (details.open = true));
  addEventListener("afterprint", () => closed.forEach((details) => (details.open = false)), { once: true });
});
