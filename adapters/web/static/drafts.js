// Text that is typed and not yet sent outlasts a change of card, and a reload.
// A field with `data-edits` changes a saved text, and remembers which text it began from.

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

const baseKey = (field) => `${field.dataset.draft}-base`;

export const baseOf = (field) => field.base ?? field.defaultValue;

/** Notes that what the field holds began from `base`. */
export function remember(field, base) {
  const edited = field.value !== field.defaultValue;
  keep(field.dataset.draft, edited ? field.value : null);
  if (!field.matches("[data-edits]")) return;
  field.base = edited ? base : field.defaultValue;
  keep(baseKey(field), edited ? base : null);
}

on("input", "[data-draft]", (_, field) => remember(field, baseOf(field)));

on("reset", "form", (_, form) => {
  for (const field of all("[data-draft]", form)) {
    keep(field.dataset.draft, null);
    keep(baseKey(field), null);
    delete field.base;
  }
});

const restored = new WeakSet();

whenShown(() => {
  for (const field of all("[data-draft]").filter((field) => !restored.has(field))) {
    restored.add(field);
    const draft = sessionStorage.getItem(field.dataset.draft);
    if (draft === null) continue;
    field.value = draft;
    field.base = sessionStorage.getItem(baseKey(field)) ?? "";
    field.closest(".editor, .menu")?.setAttribute("open", "");
  }
  for (const field of all("[data-edits]")) {
    field.form.classList.toggle("overtaken", baseOf(field) !== field.defaultValue);
  }
});
