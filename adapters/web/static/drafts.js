// Keeps unsent text across a change of card or a reload.
// A field with `data-edits` edits a saved text, and also keeps its base: the text it started from.

import { all, on } from "./dom.js";
import { afterRender } from "./page.js";

export function saveDraft(name, text) {
  try {
    if (text === null) sessionStorage.removeItem(name);
    else sessionStorage.setItem(name, text);
  } catch {
    // The store is full. The text is still in its field.
  }
}

const baseKey = (field) => `${field.dataset.draft}-base`;

export const baseOf = (field) => field.base ?? field.defaultValue;

/** Saves the field's draft, with `base` as the text that it started from. */
export function trackDraft(field, base) {
  const edited = field.value !== field.defaultValue;
  saveDraft(field.dataset.draft, edited ? field.value : null);
  if (!field.matches("[data-edits]")) return;
  field.base = edited ? base : field.defaultValue;
  saveDraft(baseKey(field), edited ? base : null);
}

/** Empties a field whose text was sent, unless more has been typed since. It may have left the page. */
export function clearIfSent({ dataset: { draft } }, text) {
  if (sessionStorage.getItem(draft) === text) saveDraft(draft, null);
  for (const field of all("[data-draft]")) if (field.dataset.draft === draft && field.value === text) field.value = "";
}

on("input", "[data-draft]", (_, field) => trackDraft(field, baseOf(field)));

on("reset", "form", (_, form) => {
  for (const field of all("[data-draft]", form)) {
    saveDraft(field.dataset.draft, null);
    saveDraft(baseKey(field), null);
    delete field.base;
  }
});

const restored = new WeakSet();

afterRender(() => {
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
