// Text that is typed and not yet sent outlasts a change of card, and a reload.

import { all, on } from "./dom.js";
import { whenShown } from "./page.js";

export function keep(name, text) {
  try {
    if (text === null) sessionStorage.removeItem(name);
    else sessionStorage.setItem(name, text);
  } catch {
    // The store is full. The text is still in its field.
  }
}

on("input", "[data-draft]", (_, field) => {
  keep(field.dataset.draft, field.value === field.defaultValue ? null : field.value);
});

on("reset", "form", (_, form) => {
  for (const field of all("[data-draft]", form)) keep(field.dataset.draft, null);
});

const restored = new WeakSet();

whenShown(() => {
  for (const field of all("[data-draft]").filter((field) => !restored.has(field))) {
    restored.add(field);
    const draft = sessionStorage.getItem(field.dataset.draft);
    if (draft === null) continue;
    field.value = draft;
    field.closest(".editor")?.setAttribute("open", "");
  }
});
