// Comments on lines of a diff. Each is tied to a line of one version of a file, by the blob's id, so
// it cannot drift when the branch moves. Each has its own key, so two tabs overwrite nothing.

import { callOperation } from "./api.js";
import { focusLine, loadLines, pathOf } from "./changes.js";
import { all, isReadOnly, isSendKey, on, one, toast } from "./dom.js";
import { clearIfSent } from "./drafts.js";
import { navigate } from "./page.js";

const LONGEST_QUOTE = 500;
const prefix = () => `remark ${location.pathname} ${one("#changes-tab").dataset.branch} `;
const byPlace = (a, b) => a.path.localeCompare(b.path) || a.line - b.line;
const sideOf = ({ removed }) => (removed ? "before" : "after");

function stored() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(prefix()));
  return keys.map((key) => JSON.parse(localStorage.getItem(key))).sort(byPlace);
}

function save(remark) {
  try {
    if (remark.text.trim()) localStorage.setItem(prefix() + remark.id, JSON.stringify(remark));
    else localStorage.removeItem(prefix() + remark.id);
  } catch {
    toast("The browser's storage is full. Send your comments before you leave this page.");
  }
  count();
}

const written = () => all(".remark").map((box) => box.remark).filter(({ text }) => text.trim());
const count = () => (one("#remark-count").textContent = written().length || "");

/** Shows a comment under its line or, if that line is not there, above the files. */
function place(remark) {
  const side = sideOf(remark);
  const file = all(`.file[data-${side}="${remark.blob}"]`).find((file) => pathOf(file) === remark.path);
  const line = file && one(`.line[data-${side}="${remark.line}"]`, file);
  const box = document.getElementById(`remark-${remark.id}`)?.parentNode ?? create(remark);
  if (line && !file.contains(box)) {
    line.after(box);
    line.closest("details").open = file.open = true;
  } else if (!box.isConnected) {
    one("#stray").append(box);
  }
  const unloaded = file && one(".lines:empty", file);
  if (unloaded) loadLines(unloaded);
  return box;
}

function create(remark) {
  const box = Object.assign(one("#remark").content.firstElementChild.cloneNode(true), { remark });
  one(".ref", box).textContent = `${remark.name}, ${remark.removed ? "removed " : ""}line ${remark.line}`;
  one("pre", box).textContent = remark.quote;
  Object.assign(one("textarea", box), { id: `remark-${remark.id}`, value: remark.text });
  return box;
}

function placeAll() {
  if (!one("#request-changes")) return;
  const focused = document.activeElement;
  stored().forEach(place);
  if (focused.closest(".remark")) focused.focus();
  count();
}

document.addEventListener("changes-shown", placeAll);

// Another tab has written, changed or sent a comment.
addEventListener("storage", ({ key }) => {
  if (!one("#changes-tab") || !key?.startsWith(prefix())) return;
  document.getElementById(`remark-${key.slice(prefix().length)}`)?.parentNode.remove();
  placeAll();
});

function begin(line) {
  if (isReadOnly()) return;
  if (line.nextElementSibling?.matches(".remark")) return one("textarea", line.nextElementSibling).focus();
  // Drop empty comments, which come from a stray click.
  for (const box of all(".remark")) if (!box.remark.text.trim()) box.remove();
  const file = line.closest(".file");
  const removed = line.matches(".removed");
  const side = sideOf({ removed });
  const box = place({
    id: crypto.getRandomValues(new Uint32Array(2)).join("-"),
    path: pathOf(file),
    name: one("bdi:last-child", file).textContent,
    blob: file.dataset[side],
    line: Number(line.dataset[side]),
    quote: [...line.textContent].slice(0, LONGEST_QUOTE).join(""),
    commit: one("#changes > div").dataset.head,
    removed,
    text: "",
  });
  one("textarea", box).focus();
}

on("click", ".line", (_, line) => getSelection().isCollapsed && begin(line));

on("keydown", ".line", (event, line) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  begin(line);
});

on("input", ".remark", (event, box) => save(Object.assign(box.remark, { text: event.target.value })));

function discard(box) {
  box.remove();
  save({ ...box.remark, text: "" });
}

on("click", ".remark button", (_, button) => discard(button.parentNode));

on("keydown", ".remark", (event, box) => {
  if (event.key !== "Escape" && !isSendKey(event)) return;
  event.preventDefault();
  if (box.previousElementSibling.matches(".line")) focusLine(box.previousElementSibling);
  if (!box.remark.text.trim()) discard(box);
});

on("submit", "#request-changes", async (event, form) => {
  event.preventDefault();
  if (form.sending) return;
  form.sending = true;
  placeAll();
  const [id, start, text] = [form.closest(".panel").dataset.id, prefix(), form.elements.text.value];
  const { head } = one("#changes > div").dataset;
  const sent = structuredClone(written()).sort(byPlace);
  const comments = sent.map(({ path, line, quote, text, removed, commit }) => ({
    path, line, quote, text, removed, commit: commit === head ? null : commit,
  }));
  const result = await callOperation("request_changes", { id, text, comments, head });
  form.sending = false;
  if (!result) return;
  // Keep whatever was typed during the call.
  for (const remark of sent) {
    if (JSON.parse(localStorage.getItem(start + remark.id))?.text === remark.text) localStorage.removeItem(start + remark.id);
  }
  clearIfSent(form.elements.text, text);
  if (form.isConnected) await navigate({ tab: "overview" });
});
