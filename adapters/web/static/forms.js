// A form with `data-op` calls that operation, with its fields as the arguments. With `data-words`,
// the text of its card's reply box is an argument too.

import { callOperation } from "./api.js";
import { clearSent, uploadedIds } from "./attach.js";
import { guarded, isHeld } from "./deliberate.js";
import { all, askToConfirm, isSendKey, on, one, toast } from "./dom.js";
import { baseOf, clearIfSent, trackDraft } from "./drafts.js";
import { navigate, refresh } from "./page.js";
import { withComments } from "./review.js";

const sending = new WeakSet();
const isEdited = (field) => field.value !== field.defaultValue;

on("submit", "form[data-op]", async (event, form) => {
  event.preventDefault();
  if (sending.has(form)) return;
  sending.add(form);
  form.ariaBusy = true;
  try {
    await submit(form, event.submitter);
  } finally {
    sending.delete(form);
    form.ariaBusy = null;
  }
});

/** Returns the reply box that a form belongs to. A card's is there while its panel is open. */
function replyBox(form) {
  const dock = form.closest(".dock") ?? one(`#dock-${form.closest(".card")?.dataset.id}`);
  return dock && one(".reply textarea", dock);
}

async function submit(form, button) {
  const { op, url, confirm, words } = form.dataset;
  const box = (words || op === "respond") && replyBox(form);
  const files = await uploadedIds(form);
  if (!files) return;
  const typed = () => JSON.stringify(all("textarea", form).map((field) => field.value));
  const values = Object.fromEntries(new FormData(form, button));
  if (files.length) values.files = files;
  const sent = typed();
  const edit = one("[data-edits]", form);
  if (edit) values.base = baseOf(edit);
  const text = box?.value;
  if (words && box) values[words] = withComments(box.closest(".dock").dataset.review, text);
  // Passing a gate approves the saved text, which an unsaved edit would hide.
  if (box && words && form.closest(".gate") && all(".editor[open] textarea").some(isEdited)) {
    return toast("Save or discard your edit first.");
  }
  if (confirm && !(await askToConfirm(confirm, button.textContent.replace("…", "")))) return;
  const result = await callOperation(op, values, url);
  if (result && files.length) clearSent(form, files);
  // Keep the text if it was refused, or if the user typed more during the call.
  if (box) result && clearIfSent(box, text);
  else if (result ? typed() === sent : one("[data-submit]", form)) guarded(() => form.reset());
  else if (result && edit && !result.notice) trackDraft(edit, values[edit.name]);
  if (result && op === "start_work") await navigate({ card: result.id });
  else if (result && op === "remove") await navigate({ card: "", full: "" });
  else if (result && op === "respond" && one("#history")) await navigate({ tab: "overview" });
  else await refresh();
  // This text keeps no versions. The user has now seen the newer one, so let the next save replace it.
  if (!result && edit?.dataset.edits === "refusing") trackDraft(edit, edit.defaultValue);
}

on("change", "[data-submit]", (_, field) => field.value && field.form.requestSubmit());

on("reset", "form[data-op]", (_, form) => {
  form.closest(".menu, .editor")?.removeAttribute("open");
  form.closest("dialog")?.close();
});

on("keydown", "form[data-op] textarea:not([data-no-shortcut])", (event, field) => {
  if (isSendKey(event)) field.form.requestSubmit();
});

on("keydown", ".reply textarea", (event, box) => {
  const button = one(".shortcut", box.closest(".dock"));
  if (isSendKey(event) && button && !isHeld(button)) button.click();
});

on("click", "[data-new]", (_, button) => {
  const column = button.closest(".column");
  one("#new-heading").textContent = `New in “${column.getAttribute("aria-label")}”`;
  one("#new [name=column]").value = column.dataset.column;
  clearBotIfStaged();
  one("#new").showModal();
});

on("change", "#new [name=board]", clearBotIfStaged);

function clearBotIfStaged() {
  const staged = one("#new [name=board]").selectedOptions[0].dataset.workflow === "staged";
  if (staged) one("#new [name=bot]").value = ""; // each stage has its own bot
}

on("click", "[data-close]", (_, button) => button.closest("dialog").close());

on("toggle", ".menu, .editor", (_, details) => {
  if (details.open) one("textarea, input:not([type=hidden])", details)?.focus();
});

on("pointerdown", "#app", (event) => {
  for (const menu of all(".menu[open]")) menu.open = menu.contains(event.target);
});
