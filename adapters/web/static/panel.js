// The side panel: where the focus and the scroll go, and the live log.

import { post } from "./api.js";
import { all, on, one } from "./dom.js";
import { afterRender } from "./page.js";

const LOG_INTERVAL = 1000;
const LOG_TAIL = 100_000;
let panel = null;
let lastTurn = null;

afterRender(() => {
  const [oldPanel, oldTurn] = [panel, lastTurn];
  panel = one(".panel");
  lastTurn = all("#conversation > [id]").at(-1);
  if (panel !== oldPanel) (panel ?? document.getElementById(`title-${oldPanel.dataset.id}`))?.focus();
  const following = panel === oldPanel ? isScrolledTo(oldTurn) : !one(".decision, .work, .brief");
  if (lastTurn !== oldTurn && following) lastTurn?.scrollIntoView({ block: "nearest" });
  all("[open] > .log").forEach(followLog);
});

function isScrolledTo(turn) {
  if (!turn?.isConnected) return false;
  return turn.getBoundingClientRect().bottom <= one("#story").getBoundingClientRect().bottom + 1;
}

on("toggle", "details:has(> .log)", (_, details) => followLog(one(".log", details)));

async function followLog(log) {
  if (log.following) return;
  log.following = true;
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
      log.append(Object.assign(document.createElement("span"), { textContent: entry.text, className: entry.kind }));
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
