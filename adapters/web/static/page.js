// The server renders everything. To show a change, the page fetches its own address again.

import { one } from "./dom.js";
import "./load.js";
import { morph } from "./morph.js";
import { request } from "./session.js";

const RECONNECT = 2000;
let stale = false;
let fetching = null;
let held = false;

/** Runs now, and after every update. */
export function whenShown(arrange) {
  arrange();
  document.addEventListener("shown", arrange);
}

/** Keeps the page still, so that nothing moves from under a card that is being carried. */
export function hold(wanted) {
  held = wanted;
  if (!held) refresh();
}

export function refresh() {
  stale = true;
  return (fetching ??= catchUp().finally(() => (fetching = null)));
}

async function catchUp() {
  while (stale && !held) {
    stale = false;
    const address = location.href;
    try {
      const response = await request(address);
      const text = await response.text();
      if (response.status === 401) return warn("You are signed out. Run `bus open` to sign in.");
      if (!response.ok) return warn(`This page is out of date: the bus answered ${response.status}.`);
      if (address === location.href && !held) show(text);
    } catch {
      return warn("Cannot reach the bus. Trying again…");
    }
  }
}

function show(text) {
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const focused = document.activeElement;
  morph(one("#app"), one("#app", fresh));
  document.title = fresh.title;
  document.dispatchEvent(new Event("shown"));
  if (!focused.isConnected && focused.id) document.getElementById(focused.id)?.focus();
  warn("");
}

function warn(text) {
  Object.assign(one("#offline"), { textContent: text, hidden: !text });
}

/** Changes the address's parameters, where an empty value removes one, and shows the result. */
export function go(changes, { replace = false } = {}) {
  const address = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  if (address.href !== location.href) history[replace ? "replaceState" : "pushState"](null, "", address);
  return refresh();
}

export function follow() {
  let stream;
  let resting = false;
  let missed = false;

  // However busy the bus is, an open board takes at most a third of its time.
  async function changed() {
    missed = resting;
    if (resting) return;
    resting = true;
    const began = performance.now();
    await refresh();
    setTimeout(() => {
      resting = false;
      if (missed) changed();
    }, Math.min(2 * (performance.now() - began), 3000));
  }

  // EventSource cannot send the session's header. Whatever arrives means the same: look again.
  async function connect() {
    stream?.abort();
    if (document.hidden) return; // a browser has only six connections for all of a site's tabs
    const { signal } = (stream = new AbortController());
    try {
      const reader = (await request("live", { signal })).body.getReader();
      while (!(await reader.read()).done) changed();
    } catch {
      if (!signal.aborted) changed();
    }
    setTimeout(() => signal.aborted || connect(), RECONNECT);
  }

  document.addEventListener("visibilitychange", connect);
  connect();
}
