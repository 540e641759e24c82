// The project, the filters, the pages and the selected card are all in the address.

import { on, one } from "./dom.js";
import { navigate, refresh } from "./page.js";

const DEBOUNCE = 150;
let timer;

on("click", "a[data-go]", (event, link) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigate(Object.fromEntries(new URL(link.href).searchParams));
});

on("click", ".card", (event, card) => {
  if (!event.target.closest("a, form, details")) navigate({ card: card.dataset.id });
});

on("input", "#filters", (event, form) => {
  const pages = [...new URL(location).searchParams.keys()].filter((name) => name.startsWith("page."));
  const changes = Object.fromEntries([...pages.map((name) => [name, ""]), ...new FormData(form)]);
  const searching = event.target.name === "q";
  clearTimeout(timer);
  const refining = () => searching && new URL(location).searchParams.has("q"); // Back undoes a whole search
  timer = setTimeout(() => navigate(changes, { replace: refining() }), searching ? DEBOUNCE : 0);
});

on("submit", "#filters", (event) => event.preventDefault());

addEventListener("popstate", async () => {
  await refresh();
  one("#filters")?.reset();
});
