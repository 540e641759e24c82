// Columns that do not fit fold into strips. In progress and Needs review stay readable.

import { all, on, one } from "./dom.js";
import { afterRender } from "./page.js";

const FIRST_TO_FOLD = ["done", "refine", "approved", "", "todo", "scoped"];
const board = one("#board");
let unfolded = []; // ids of the columns that the user unfolded, the latest last

function fold() {
  const style = getComputedStyle(board);
  const [open, strip, gap] = ["--column", "--strip", "--gap"].map((name) => parseFloat(style.getPropertyValue(name)));
  const columns = all(".column");
  const selected = one(".card.selected")?.closest(".column");
  const mustStayOpen = (column) => column === selected || column.id === unfolded.at(-1);
  // Beside the panel there is so little room that any empty column may fold.
  const mayFold = (column) => FIRST_TO_FOLD.includes(column.dataset.role) || (selected && !one(".card", column));
  const foldOrder = (column) =>
    100 * (unfolded.indexOf(column.id) + 1) +
    10 * Boolean(one(".card", column)) +
    (FIRST_TO_FOLD.indexOf(column.dataset.role) + 1 || 9);
  const foldable = columns
    .filter((column) => mayFold(column) && !mustStayOpen(column))
    .sort((a, b) => foldOrder(a) - foldOrder(b));
  const excess = columns.length * (open + gap) + gap - board.offsetWidth;
  const wanted = Math.min(Math.ceil(excess / (open - strip)), columns.length - 1);
  const folded = foldable.slice(0, Math.max(wanted, 0));
  for (const column of columns) column.toggleAttribute("data-folded", folded.includes(column));
}

let shownTab = null;

function centreTab() {
  const tab = one("#tabs [aria-current]");
  if (tab !== shownTab) tab.parentNode.scrollLeft = tab.offsetLeft - (innerWidth - tab.offsetWidth) / 2;
  shownTab = tab;
}

if (board) {
  afterRender(centreTab);
  afterRender(fold);
  new ResizeObserver(fold).observe(board);
}

export function unfold(column) {
  unfolded = [...unfolded.filter((id) => id !== column.id), column.id];
  fold();
}

on("click", ".strip", (_, strip) => {
  const column = strip.closest(".column");
  unfold(column);
  column.scrollIntoView({ inline: "nearest" });
  one("[data-new]", column).focus();
});
