// Carrying a card to a place, whether by mouse, finger or keys. A line marks where it would land.

import { act } from "./api.js";
import { all, one } from "./dom.js";
import { hold } from "./page.js";

const marker = Object.assign(document.createElement("div"), { className: "marker" });
let carried = null;

export const carrying = () => carried;

/** The cards of a column, less the one that is being carried. */
export const others = (column) => all(".card", column).filter((card) => card !== carried);

export function pickUp(card) {
  carried = card;
  card.classList.add("carried");
  hold(true);
}

/** Aims at the place that `index` cards come before. With no column, a drop does nothing. */
export function aim(column, index = 0) {
  one(".target")?.classList.remove("target");
  if (!column) return marker.remove();
  column.classList.add("target");
  const list = one(".cards", column);
  // Done is in order of finishing.
  const before = others(column)[column.dataset.role === "done" ? 0 : index];
  list.insertBefore(marker, before ?? one(".empty", list));
  return marker;
}

export async function drop() {
  const card = carried;
  const column = marker.closest(".column");
  const place = () => [card.parentNode, all(".card", card.parentNode).indexOf(card)];
  const [list, index] = place();
  if (column) marker.replaceWith(card);
  release();
  if (place()[0] !== list || place()[1] !== index) {
    const below = card.previousElementSibling?.dataset.id ?? (column.dataset.above || null);
    await act("move", { id: card.dataset.id, column: column.dataset.column, below });
  }
  hold(Boolean(carried));
}

export function putBack() {
  release();
  hold(false);
}

function release() {
  carried.classList.remove("carried");
  carried = null;
  aim(null);
}
