// The drag state that pointer.js and keys.js share. A line marks where the card would land.

import { callOperation } from "./api.js";
import { all, one } from "./dom.js";
import { pauseUpdates } from "./page.js";

const marker = Object.assign(document.createElement("div"), { className: "marker" });
let dragged = null;

export const draggedCard = () => dragged;

/** Returns a column's cards, without the dragged one. */
export const otherCards = (column) => all(".card", column).filter((card) => card !== dragged);

export function startDrag(card) {
  dragged = card;
  card.classList.add("carried");
  pauseUpdates(true);
}

/** Puts the marker after the first `index` cards. With no column, a drop does nothing. */
export function markDropTarget(column, index = 0) {
  one(".target")?.classList.remove("target");
  if (!column) return marker.remove();
  column.classList.add("target");
  const list = one(".cards", column);
  // Done is sorted by finishing time, so a card always lands at its top.
  const before = otherCards(column)[column.dataset.role === "done" ? 0 : index];
  list.insertBefore(marker, before ?? one(".empty", list));
  return marker;
}

export async function drop() {
  const card = dragged;
  const column = marker.closest(".column");
  const place = () => [card.parentNode, all(".card", card.parentNode).indexOf(card)];
  const [list, index] = place();
  if (column) marker.replaceWith(card);
  endDrag();
  if (place()[0] !== list || place()[1] !== index) {
    const below = card.previousElementSibling?.dataset.id ?? (column.dataset.above || null);
    await callOperation("move", { id: card.dataset.id, column: column.dataset.column, below, ask: true });
  }
  pauseUpdates(Boolean(dragged));
}

export function cancelDrag() {
  endDrag();
  pauseUpdates(false);
}

function endDrag() {
  dragged.classList.remove("carried");
  dragged = null;
  markDropTarget(null);
}
