import { guarded } from "./deliberate.js";

export const one = (selector, root = document) => root.querySelector(selector);
export const all = (selector, root = document) => [...root.querySelectorAll(selector)];
export const isReadOnly = () => Boolean(one("#app[data-read-only]"));
export const isSendKey = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey);

/** Handles an event by delegation, so it also covers elements that are added later. */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(event, element);
  }, { capture: true });
}

export function toast(text, kind = "failed") {
  const tray = one("#toasts");
  const note = Object.assign(document.createElement("p"), { textContent: text, className: kind });
  note.onclick = () => guarded(() => note.remove());
  tray.append(note);
  tray.hidePopover(); // showing it again puts it above any dialog
  tray.showPopover();
  setTimeout(note.onclick, kind === "failed" ? 10000 : 4000);
}

/** Shows a text in the dialog with that id, and returns the value of the button that closed it. */
export function choose(id, text) {
  const dialog = one(`#${id}`);
  one(`#${id}-text`).textContent = text;
  dialog.returnValue = "";
  guarded(() => dialog.showModal());
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

/** Says what an act will do, and returns whether the person went on, by a button named `label`. */
export async function askToConfirm(text, label = "Go ahead") {
  one("#confirm .danger").textContent = label;
  return (await choose("confirm", text)) === "yes";
}
