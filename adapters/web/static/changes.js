// The Changes tab: fetches the list of files, and the lines of each as it comes into view.

import { all, on, one } from "./dom.js";
import { morph } from "./morph.js";
import { afterRender } from "./page.js";
import { request } from "./session.js";

const LINE_HEIGHT = 19;
const observer = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && loadLines(entry.target)),
  { scrollMargin: "600px" },
);

async function fetchHtml(address) {
  const response = await request(address);
  if (!response.ok) throw new Error((await response.json()).message);
  return Object.assign(document.createElement("template"), { innerHTML: await response.text() }).content;
}

// Encoded, as HTML would change a carriage return in it.
export const pathOf = (file) => decodeURIComponent(file.dataset.path);

const announce = () => document.dispatchEvent(new Event("changes-shown"));

afterRender(async () => {
  // Which tab opens first depends on the card's state. Once open, it should stay.
  const [tab, address] = [one(".tabs:has([data-tab=changes]) [aria-current]"), new URL(location)];
  if (tab && !address.searchParams.has("tab")) {
    address.searchParams.set("tab", tab.dataset.tab);
    history.replaceState(null, "", address);
  }
  const changes = one("#changes");
  if (!changes) return observer.disconnect();
  const { src, version } = one("#changes-source").dataset;
  const wanted = `${src} ${version}`;
  if (changes.wanted === wanted) return;
  changes.wanted = wanted;
  try {
    const fresh = await fetchHtml(src);
    if (changes.wanted !== wanted) return;
    const focused = document.activeElement.id;
    morph(changes.firstElementChild, fresh.firstElementChild);
    all(".file[open]", changes).forEach(watch);
    announce();
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  } catch {
    changes.wanted = null; // the next update tries again
  }
});

on("toggle", ".file[open]", (event, file) => event.target === file && watch(file));

function watch(file) {
  const lines = one(".lines:empty", file);
  if (!lines) return;
  lines.style.minHeight = `${Math.min(Number(lines.dataset.height) + 6, 200) * LINE_HEIGHT}px`;
  observer.observe(lines);
}

/** Appends a page of a file's lines, in place of the button that asked for it. */
export async function loadLines(lines, button = null) {
  if (lines.loading || (!button && lines.firstChild)) return;
  lines.loading = true;
  observer.unobserve(lines);
  const { before, after } = lines.parentNode.dataset;
  const path = pathOf(lines.parentNode);
  const { start, head } = one("#changes > div").dataset;
  const [card, skip] = [lines.closest(".panel").dataset.id, button?.dataset.skip ?? 0];
  const query = new URLSearchParams({ card, start, head, path, blob: /[^0]/.test(after) ? after : before, skip });
  try {
    lines.append(await fetchHtml(`changes/lines?${query}`));
  } catch (error) {
    const retry = Object.assign(document.createElement("button"), { textContent: `${error.message} Try again` });
    retry.dataset.skip = skip;
    lines.append(retry);
  }
  button?.remove();
  lines.style.minHeight = "";
  lines.loading = false;
  announce();
}

on("click", ".lines [data-skip]", (_, button) => loadLines(button.parentNode, button));

on("click", "#file-list a", (event, link) => {
  event.preventDefault();
  const file = one(link.hash);
  file.open = true;
  one("summary", file).focus({ preventScroll: true });
  file.scrollIntoView();
});

on("keydown", ".lines", (event, lines) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || event.target.matches("textarea")) return;
  const stops = all(":scope > .line, .gap > summary, .gap[open] > .line", lines);
  const next = stops[stops.indexOf(event.target) + step];
  if (!next) return;
  event.preventDefault();
  focusLine(next);
});

export function focusLine(line) {
  if (line.matches(".line")) line.tabIndex = -1;
  line.focus();
}
