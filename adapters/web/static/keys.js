// The keyboard: arrows go from card to card, and Space picks one up and puts it down.

import { cancelDrag, draggedCard, drop, markDropTarget, otherCards, startDrag } from "./drag.js";
import { all, isReadOnly, on, one } from "./dom.js";
import { unfold } from "./folding.js";

const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
let place = null; // where the dragged card would land

const announce = (text) => (one("#spoken").textContent = text);
const clamp = (index, last) => Math.max(0, Math.min(index, last));
const placeOf = (card) => ({
  column: card.closest(".column"),
  index: all(".card", card.parentNode).indexOf(card),
});

on("keydown", ".card .title", (event, title) => {
  const card = title.closest(".card");
  if (event.altKey || event.ctrlKey || event.metaKey || (draggedCard() && !place)) return;
  if (event.key in STEPS) (place ? moveMarker : moveFocus)(card, ...STEPS[event.key]);
  else if (place && [" ", "Enter", "Escape"].includes(event.key)) endMove(title, event.key !== "Escape");
  else if (event.key === " " && !isReadOnly()) beginMove(card);
  else return;
  event.preventDefault();
});

on("focusout", ".card .title", () => place && endMove(null, false));

function beginMove(card) {
  place = placeOf(card);
  startDrag(card);
  moveMarker(card, 0, 0);
}

function moveMarker(_, across, down) {
  const columns = all(".column").filter((column) => column.offsetWidth);
  const column = columns[columns.indexOf(place.column) + across] ?? place.column;
  place = { column, index: clamp(place.index + down, otherCards(column).length) };
  column.scrollIntoView({ inline: "nearest" });
  markDropTarget(column, place.index).scrollIntoView({ block: "nearest" });
  announce(`${column.getAttribute("aria-label")}, place ${place.index + 1}`);
}

function endMove(title, dropping) {
  if (dropping && place.column.hasAttribute("data-folded")) unfold(place.column); // to keep the focus
  place = null;
  (dropping ? drop : cancelDrag)();
  announce(dropping ? "Dropped" : "Put back");
  title?.focus();
}

function moveFocus(card, across, down) {
  const { column, index } = placeOf(card);
  const columns = all(".column").filter((other) => one(".card", other)?.offsetWidth);
  const titles = all(".title", columns[columns.indexOf(column) + across] ?? column);
  titles[clamp(index + down, titles.length - 1)].focus();
}

addEventListener("keydown", (event) => {
  if (event.defaultPrevented || one("dialog[open]") || draggedCard()) return;
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    one("#filters [name=q]")?.focus();
  } else if (event.key === "Escape") {
    (one(".menu[open] summary") ?? one("#close"))?.click();
  }
});
