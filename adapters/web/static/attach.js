// Files for a form that has a tray. Each is uploaded when it is added, and the form sends their ids.
// Trays are kept by name, so they outlast an update, a change of card and, once uploaded, a reload.

import { post } from "./api.js";
import { all, isReadOnly, on, one, toast } from "./dom.js";
import { saveDraft } from "./drafts.js";
import { afterRender } from "./page.js";
import { sessionHeader } from "./session.js";

const trays = new Map();
const drawn = new WeakSet();
const trayName = (element) => one("[data-tray]", element.closest("form"))?.dataset.tray;

function filesIn(tray) {
  if (!trays.has(tray)) trays.set(tray, new Set(JSON.parse(sessionStorage.getItem(tray))));
  return trays.get(tray);
}

/** Waits for a form's uploads, and returns their ids. Returns undefined if it must not be sent. */
export async function uploadedIds(form) {
  const tray = trayName(form);
  const files = tray ? filesIn(tray) : [];
  for (const file of files) await file.upload;
  const failed = [...files].find((file) => !file.id);
  if (failed) return toast(`${failed.name} was not uploaded. Retry it, or remove it.`);
  if (!form.isConnected) return toast("Your reply was not sent, as you left during its upload. It is still on that card.");
  return [...files].map((file) => file.id);
}

/** Takes the files that were sent out of a form's tray. */
export function clearSent(form, ids) {
  const tray = trayName(form);
  for (const file of filesIn(tray)) if (ids.includes(file.id)) remove(tray, file);
}

function add(tray, sources) {
  for (const source of sources) {
    const file = { name: source.name, size: source.size, source };
    filesIn(tray).add(file);
    start(tray, file);
  }
}

function remove(tray, file) {
  filesIn(tray).delete(file);
  file.request?.abort();
  changed(tray);
}

function start(tray, file) {
  file.failed = false;
  file.upload = upload(tray, file).then(() => changed(tray));
  changed(tray);
}

async function upload(tray, file) {
  // The limits are asked first, as a browser reads no refusal until it has sent the whole body.
  const sizes = [...filesIn(tray)].map((other) => [other.name, other === file ? file.size : 0]);
  const { ok, answer } = await post("api/v1/check_files", { sizes }).catch(() => ({ ok: true }));
  if (!ok) {
    toast(answer.message);
    return filesIn(tray).delete(file);
  }
  if (!filesIn(tray).has(file)) return;
  const { status, response } = await transfer(file);
  file.id = response?.id;
  file.failed = !file.id;
  if (file.failed && filesIn(tray).has(file)) {
    const cause = status ? `the server answered ${status}` : "the bus did not answer, or it is not a readable file";
    toast(response?.message ?? `${file.name} was not uploaded: ${cause}.`);
  }
}

// `fetch` reports no progress for an upload.
function transfer(file) {
  const request = (file.request = new XMLHttpRequest());
  request.open("POST", `api/v1/upload?${new URLSearchParams({ name: file.name })}`);
  request.setRequestHeader(...sessionHeader());
  request.responseType = "json";
  request.upload.onprogress = ({ loaded, total }) => (one("progress", file.chip).value = total && loaded / total);
  request.send(file.source);
  return new Promise((resolve) => (request.onloadend = () => resolve(request)));
}

function changed(tray) {
  const uploaded = [...filesIn(tray)].filter((file) => file.id);
  saveDraft(tray, uploaded.length ? JSON.stringify(uploaded, ["id", "name", "size"]) : null);
  all("[data-tray]").filter((list) => list.dataset.tray === tray).forEach(draw);
}

function draw(list) {
  const { tray } = list.dataset;
  const chips = [...filesIn(tray)].map((file) => {
    file.chip ??= makeChip(tray, file);
    file.chip.className = file.id ? "uploaded" : file.failed ? "failed" : "uploading";
    return file.chip;
  });
  list.replaceChildren(...chips);
  drawn.add(list);
}

function makeChip(tray, file) {
  const chip = one("#file-chip").content.firstElementChild.cloneNode(true);
  one("b", chip).textContent = file.name;
  one("small", chip).textContent = formatSize(file.size);
  one(".retry", chip).onclick = () => start(tray, file);
  Object.assign(one(".square", chip), { ariaLabel: `Remove ${file.name}`, onclick: () => remove(tray, file) });
  return chip;
}

function formatSize(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return power ? `${(bytes / 1000 ** power).toFixed(1)} ${" kMG"[power]}B` : `${bytes} ${bytes === 1 ? "Byte" : "Bytes"}`;
}

afterRender(() => all("[data-tray]").filter((list) => !drawn.has(list)).forEach(draw));

on("click", "[data-attach]", (_, button) => one("[type=file]", button.form).click());

on("change", "[type=file]", (_, picker) => {
  add(trayName(picker), [...picker.files]);
  picker.value = "";
});

on("paste", "form:has([data-tray])", (event, form) => {
  const { files, types } = event.clipboardData;
  // A spreadsheet copies its cells as text, and as a picture of them too.
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  add(trayName(form), files);
});

// A file that is dropped anywhere goes to the form in view. Left to the browser, it would replace the page.
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    const form = one("#new[open] form") ?? one("#reply");
    form?.classList.toggle("receiving", type === "dragover");
    if (type !== "drop" || isReadOnly()) return;
    if (form) add(trayName(form), event.dataTransfer.files);
    else toast("Open a card, or New, to drop files on it.", "notice");
  });
}

// A file that only claims to be a picture is left as a download.
on("error", ".picture img", (_, image) => Object.assign(image.parentNode, { hidden: true }).setAttribute("data-keep", ""));
