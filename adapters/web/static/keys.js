// The keyboard: arrows go from card to card, and Space picks one up and puts it down.

import { aim, carrying, drop, others, pickUp, putBack } from "./carry.js";
import { all, on, one } from "./dom.js";

const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
let place = null; // where the card in hand would land

const say = (text) => (one("#spoken").textContent = text);
const within = (index, last) => Math.max(0, Math.min(index, last));
const placeOf = (card) => ({
  column: card.closest(".column"),
  index: all(".card", card.parentNode).indexOf(card),
});

on("keydown", ".card .title", (event, title) => {
  const card = title.closest(".card");
  if (event.altKey || event.ctrlKey || event.metaKey || (carrying() && !place)) return;
  if (event.key in STEPS) (place ? carry : visit)(card, ...STEPS[event.key]);
  else if (place && [" ", "Enter", "Escape"].includes(event.key)) letGo(title, event.key !== "Escape");
  else if (event.key === " ") take(card);
  else return;
  event.preventDefault();
});

on("focusout", ".card .title", () => place && letGo(null, false));

function take(card) {
  place = placeOf(card);
  pickUp(card);
  carry(card, 0, 0);
}

function carry(_, across, down) {
  const columns = all(".column").filter((column) => column.offsetWidth);
  const column = columns[columns.indexOf(place.column) + across] ?? place.column;
  place = { column, index: within(place.index + down, others(column).length) };
  column.scrollIntoView({ inline: "nearest" });
  aim(column, place.index).scrollIntoView({ block: "nearest" });
  say(`${column.getAttribute("aria-label")}, place ${place.index + 1}`);
}

function letGo(title, dropping) {
  place = null;
  (dropping ? drop : putBack)();
  say(dropping ? "Dropped" : "Put back");
  title?.focus();
}

function visit(card, across, down) {
  const { column, index } = placeOf(card);
  const columns = all(".column").filter((other) => one(".card", other)?.offsetWidth);
  const titles = all(".title", columns[columns.indexOf(column) + across] ?? column);
  titles[within(index + down, titles.length - 1)].focus();
}

addEventListener("keydown", (event) => {
  if (event.defaultPrevented || one("dialog[open]") || carrying()) return;
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    one("#filters [name=q]")?.focus();
  } else if (event.key === "Escape") {
    (one(".menu[open] summary") ?? one("#close"))?.click();
  }
});
