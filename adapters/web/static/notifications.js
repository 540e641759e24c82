// Browser notifications of what needs you. Of all the open tabs, the one that holds a lock sends them.

import { post } from "./api.js";
import { on, one, toast } from "./dom.js";
import { afterRender } from "./page.js";
import { request } from "./session.js";

const KEY = `crossbus-notify ${new URL("..", import.meta.url).pathname}`;
const MOST_AT_ONCE = 3;
const REMEMBERED = 10_000;
const PAUSE = 1000;
const supported = isSecureContext && "Notification" in window;
const isOn = () => supported && Notification.permission === "granted" && Boolean(localStorage.getItem(KEY));
const pause = () => new Promise((resolve) => setTimeout(resolve, PAUSE));
let watching = null;

function update() {
  const button = one("#notify");
  if (button) Object.assign(button, { hidden: !supported, ariaPressed: isOn() });
  if (isOn() === Boolean(watching)) return;
  watching?.abort();
  watching = isOn() ? new AbortController() : null;
  const signal = watching?.signal;
  if (signal) navigator.locks.request(KEY, () => watch(signal));
}

// It has a stream of its own, as the page closes its stream while it is hidden.
async function watch(signal) {
  let known = null; // what was there at first is no news
  while (!signal.aborted) {
    try {
      const changes = (await request("live", { signal })).body.getReader();
      while (!(await changes.read()).done) {
        const { items } = (await post("api/v1/needs_you", { limit: REMEMBERED, known: known ?? [] })).answer;
        const isNews = known && !signal.aborted;
        known = [...(known ?? []), ...items.map((item) => item.id)].slice(-REMEMBERED);
        if (isNews) notify(items);
        await pause();
      }
    } catch {
      // The page says that the bus is out of reach.
    }
    await pause();
  }
}

function notify(items) {
  const summary = { title: `${items.length} more things need you`, text: "", id: "several" };
  for (const { id, bot, title, text } of items.length > MOST_AT_ONCE ? [summary] : items) {
    const heading = [bot, title].filter(Boolean).join(": ") || "Crossbus";
    const note = new Notification(heading, { body: text, tag: id, icon: "static/logo.svg" });
    note.onclick = () => {
      focus();
      location.assign(`needs?item=${id}`);
    };
  }
}

on("click", "#notify", async () => {
  if (isOn()) localStorage.removeItem(KEY);
  else if ((await Notification.requestPermission()) === "granted") localStorage.setItem(KEY, "on");
  else toast("Your browser blocks notifications from this site. Allow them in its settings.");
  update();
});

addEventListener("storage", update);
afterRender(update);
