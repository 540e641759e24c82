// The side panel: where the focus and the scroll go, and the live log.

import { post } from "./api.js";
import { all, on, one } from "./dom.js";
import { afterRender } from "./page.js";

const LOG_INTERVAL = 1000;
const LOG_TAIL = 100_000;
// Escape sequences, such as colour codes. One that is cut off at the end waits for its rest.
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-Z^-~])/g;
const CUT_ESCAPE = /\x1b(\[[0-?]*)?$/;
let [panel, story, newest, liveLog] = [null, null];
let following = true; // the newest part of the story is in view

afterRender(() => {
  const [oldPanel, oldStory, oldNewest, oldLog] = [panel, story, newest, liveLog];
  [panel, story, liveLog] = [one(".panel"), one("#story"), one("#story .log")];
  newest = all("#story :is(#conversation > [id], .review)").at(-1);
  if (panel !== oldPanel) (panel ?? document.getElementById(`title-${oldPanel.dataset.id}`))?.focus();
  all("[open] > .log").forEach(followLog);
  if (story !== oldStory) {
    // A gate is about the card's texts, and attempts are compared from their top.
    if (one("#story .review") || !one(".panel:has(.dock.gate) .brief, #attempts")) showNewest();
    noteScroll();
  } else if (newest !== oldNewest && newest) {
    if (following || newest.matches(".mine, .review")) showNewest();
    else one("#news button").hidden = false;
  } else if (liveLog !== oldLog && following) showNewest();
});

/** Scrolls to the end, or as near to it as leaves the start of the newest part in view. */
function showNewest() {
  if (!story) return;
  story.scrollTop = story.scrollHeight;
  if (newest?.getBoundingClientRect().top < story.getBoundingClientRect().top) newest.scrollIntoView();
}

on("click", "#news button", showNewest);

function noteScroll() {
  following = !newest || newest.getBoundingClientRect().top < story.getBoundingClientRect().bottom;
  if (story && following) one("#news button").hidden = true;
}

on("scroll", "#story", noteScroll);

on("toggle", "details:has(> .log)", (_, details) => followLog(one(".log", details)));

async function followLog(log) {
  if (log.following) return;
  log.following = true;
  log.unfinished ??= {};
  const where = (log.where ??= { stdout_at: -LOG_TAIL, stderr_at: -LOG_TAIL, transcript_at: -LOG_TAIL });
  const run = { id: log.closest(".panel").dataset.id, run: log.dataset.run };
  while (log.isConnected && log.parentNode.open) {
    if (!document.hidden && !(await appendLog(log, run, where))) return;
    await new Promise((resolve) => setTimeout(resolve, LOG_INTERVAL));
  }
  log.following = false;
}

/** Appends new output to the log, and returns whether more may come. */
async function appendLog(log, run, where) {
  const { ok, answer } = await post("api/v1/logs", { ...run, ...where }).catch(() => ({}));
  if (!answer) return true;
  if (!ok) return log.append(answer.message);
  const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
  let more = answer.live;
  for (const stream of answer.transcript ? ["transcript"] : ["stderr", "stdout"]) {
    const { text, next, size, entries = [{ kind: stream, text }] } = answer[stream];
    for (const entry of entries.filter((one) => one.text)) {
      const raw = (log.unfinished[stream] ?? "") + entry.text;
      log.unfinished[stream] = raw.match(CUT_ESCAPE)?.[0];
      const textContent = raw.replace(CUT_ESCAPE, "").replace(ESCAPES, "");
      log.append(Object.assign(document.createElement("span"), { textContent, className: entry.kind }));
    }
    if (where[`${stream}_at`] < 0 && size > LOG_TAIL) log.dataset.cut = run.id;
    where[`${stream}_at`] = next;
    more ||= next < size;
  }
  for (let length = log.textContent.length; log.childNodes.length > 1 && length > 4 * LOG_TAIL; ) {
    length -= log.firstChild.textContent.length;
    log.firstChild.remove();
    log.dataset.cut = run.id;
  }
  if (atEnd) log.scrollTop = log.scrollHeight;
  return more;
}
