// Dragging by pointer. A mouse starts by moving, and a finger by a long press, as moving scrolls.

import { cancelDrag, draggedCard, drop, markDropTarget, otherCards, startDrag } from "./drag.js";
import { isReadOnly, on, one } from "./dom.js";

const DRAG_THRESHOLD = 8;
const LONG_PRESS = 250;
const SCROLL_MARGIN = 48;
let press = null;

on("pointerdown", ".card", (event, card) => {
  if (event.button || isReadOnly() || press || draggedCard() || event.target.closest("form, summary")) return;
  const { clientX: x, clientY: y, pointerId: id } = event;
  const timer = event.pointerType === "mouse" ? null : setTimeout(beginPointerDrag, LONG_PRESS);
  press = { card, id, from: { x, y }, x, y, timer };
});

addEventListener("pointermove", (event) => {
  if (event.pointerId !== press?.id) return;
  Object.assign(press, { x: event.clientX, y: event.clientY });
  if (press.ghost) track();
  else if (Math.hypot(press.x - press.from.x, press.y - press.from.y) < DRAG_THRESHOLD) return;
  else if (press.timer) end();
  else beginPointerDrag();
});

addEventListener("pointerup", (event) => event.pointerId === press?.id && end(drop));
addEventListener("pointercancel", (event) => event.pointerId === press?.id && end(cancelDrag));
addEventListener("keydown", (event) => event.key === "Escape" && press?.ghost && end(cancelDrag));
addEventListener("touchmove", (event) => press?.ghost && event.preventDefault(), { passive: false });
addEventListener("contextmenu", (event) => press?.timer && event.preventDefault());
on("dragstart", ".card", (event) => event.preventDefault());

function beginPointerDrag() {
  if (!press.card.isConnected) return end();
  const { left, top, width } = press.card.getBoundingClientRect();
  const ghost = (press.ghost = press.card.cloneNode(true));
  ghost.className = "ghost";
  ghost.removeAttribute("id");
  Object.assign(ghost.style, { left: `${left}px`, top: `${top}px`, width: `${width}px` });
  document.body.append(ghost);
  startDrag(press.card);
  track();
  press.scroller = setInterval(scroll, 16);
}

const under = (selector) => document.elementFromPoint(press.x, press.y)?.closest(selector);

function track() {
  press.ghost.style.translate = `${press.x - press.from.x}px ${press.y - press.from.y}px`;
  const column = under(".column");
  const above = (card) => {
    const { top, height } = card.getBoundingClientRect();
    return height && top + height / 2 < press.y;
  };
  markDropTarget(column, column && otherCards(column).filter(above).length);
}

function scroll() {
  const push = (at, low, high) => 12 * (at > high - SCROLL_MARGIN) - 12 * (at < low + SCROLL_MARGIN);
  const board = one("#board");
  const list = under(".cards");
  const { left, right } = board.getBoundingClientRect();
  board.scrollLeft += push(press.x, left, right);
  if (list) {
    const { top, bottom } = list.getBoundingClientRect();
    list.scrollTop += push(press.y, top, bottom);
  }
  track();
}

function end(finish) {
  const { ghost, timer, scroller } = press;
  press = null;
  clearTimeout(timer);
  clearInterval(scroller);
  if (!ghost) return;
  ghost.remove();
  // Releasing also fires a click, which would open the card.
  const swallow = (event) => (event.stopPropagation(), event.preventDefault());
  addEventListener("click", swallow, { capture: true });
  setTimeout(() => removeEventListener("click", swallow, { capture: true }));
  finish();
}
