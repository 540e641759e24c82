// The list of what needs you. One item is open, and the next opens once that is dealt with.

import { all, on, one } from "./dom.js";
import { afterRender } from "./page.js";

let shown = null;

afterRender(() => {
  const item = one("[data-need]");
  if (!item) return;
  // With its id in the address, an older item that turns up cannot take its place.
  const address = new URL(location);
  address.searchParams.set("item", item.dataset.need);
  if (address.href !== location.href) history.replaceState(null, "", address);
  if (item === shown) return;
  shown = item;
  item.focus({ preventScroll: true }); // not a button, which a repeated key would press
  item.scrollIntoView({ block: "nearest" });
});

on("keydown", ".need.open", (event, item) => {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step || event.target !== item) return;
  event.preventDefault();
  const items = all(".need");
  items[items.indexOf(item) + step]?.firstElementChild.click();
});
