// A form with `data-op` calls that operation, with its fields as the arguments.

import { act } from "./api.js";
import { all, ask, on, one, toast } from "./dom.js";
import { baseOf, remember } from "./drafts.js";
import { go, refresh } from "./page.js";

const DOUBLE_CLICK = 600;
const sending = new WeakSet();
const isEdited = (field) => field.value !== field.defaultValue;

on("submit", "form[data-op]", async (event, form) => {
  event.preventDefault();
  if (sending.has(form)) return;
  sending.add(form);
  try {
    await submit(form, event.submitter);
  } finally {
    sending.delete(form);
  }
});

async function submit(form, button) {
  const { op, url, confirm } = form.dataset;
  const typed = () => JSON.stringify(all("textarea", form).map((field) => field.value));
  const values = Object.fromEntries(new FormData(form, button));
  const sent = typed();
  const edit = one("[data-edits]", form);
  if (edit) values.base = baseOf(edit);
  if (confirm && !(await ask(confirm))) return;
  // A gate passes the saved text, which is then not the one on the screen.
  if (form.matches(".panel .gate") && all(".editor[open] textarea").some(isEdited)) {
    return toast("Save or discard your edit first.");
  }
  if (op === "decide") restDecisions();
  const result = await act(op, values, url);
  // What was refused stays to be mended, and what was typed meanwhile is not thrown away.
  if (result ? typed() === sent : one("[data-submit]", form)) form.reset();
  else if (result && edit && !result.notice) remember(edit, values[edit.name]);
  if (result && op === "start_work") await go({ card: result.id });
  else if (result && op === "remove") await go({ card: "", full: "" });
  else await refresh();
  // Such a text has no versions. The refusal has shown the newer one, so saving again replaces it.
  if (!result && edit?.dataset.edits === "refusing") remember(edit, edit.defaultValue);
  if (edit && result?.notice) one("#clashes")?.scrollIntoView({ block: "nearest" });
}

// The next gate's button appears where the last one was, in time for a double click's second half.
function restDecisions() {
  document.body.classList.add("deciding");
  setTimeout(() => document.body.classList.remove("deciding"), DOUBLE_CLICK);
}

on("change", "[data-submit]", (_, field) => field.value && field.form.requestSubmit());

on("reset", "form[data-op]", (_, form) => {
  form.closest(".menu, .editor")?.removeAttribute("open");
  form.closest("dialog")?.close();
});

on("keydown", "form[data-op] textarea:not([data-no-shortcut])", (event, field) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) field.form.requestSubmit();
});

on("click", "[data-new]", (_, button) => {
  const column = button.closest(".column");
  one("#new-heading").textContent = `New in “${column.getAttribute("aria-label")}”`;
  one("#new [name=column]").value = column.dataset.column;
  offerBots();
  one("#new").showModal();
});

on("change", "#new [name=board]", offerBots);

function offerBots() {
  const staged = one("#new [name=board]").selectedOptions[0].dataset.workflow === "staged";
  if (staged) one("#new [name=bot]").value = ""; // each stage has its own
}

on("click", "[data-close]", (_, button) => button.closest("dialog").close());

on("toggle", ".menu, .editor", (_, details) => {
  if (details.open) one("textarea, input:not([type=hidden])", details).focus();
});

on("pointerdown", "#app", (event) => {
  for (const menu of all(".menu[open]")) menu.open = menu.contains(event.target);
});
