// The project, the filters, the pages and the selected card are all in the address.

import { on, one } from "./dom.js";
import { go, refresh } from "./page.js";

const TYPING = 150;
let typing;

on("click", "a[data-go]", (event, link) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(Object.fromEntries(new URL(link.href).searchParams));
});

on("click", ".card", (event, card) => {
  if (!event.target.closest("a, form, details")) go({ card: card.dataset.id });
});

on("input", "#filters", (event, form) => {
  const pages = [...new URL(location).searchParams.keys()].filter((name) => name.startsWith("page."));
  const changes = Object.fromEntries([...pages.map((name) => [name, ""]), ...new FormData(form)]);
  const searching = event.target.name === "q";
  clearTimeout(typing);
  typing = setTimeout(() => go(changes, { replace: searching }), searching ? TYPING : 0);
});

on("submit", "#filters", (event) => event.preventDefault());

addEventListener("popstate", async () => {
  await refresh();
  one("#filters")?.reset();
});
