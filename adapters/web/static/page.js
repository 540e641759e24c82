// The server renders everything. To show a change, the page fetches its own address again.

import { guarded } from "./deliberate.js";
import { one } from "./dom.js";
import "./load.js";
import { morph } from "./morph.js";
import { request } from "./session.js";

const RECONNECT = 2000;
const HIDDEN_INTERVAL = 20_000;
let stale = false;
let fetching = null;
let paused = false;

/** Runs now, and after every update. */
export function afterRender(callback) {
  callback();
  document.addEventListener("shown", callback);
}

/** Pauses or resumes updates, so that nothing moves during a drag. */
export function pauseUpdates(wanted) {
  paused = wanted;
  if (!paused) refresh();
}

export function refresh() {
  stale = true;
  return (fetching ??= fetchWhileStale().finally(() => (fetching = null)));
}

async function fetchWhileStale() {
  while (stale && !paused) {
    stale = false;
    const address = location.href;
    try {
      const response = await request(address);
      const text = await response.text();
      if (response.status === 401) return location.reload(); // to the sign-in page, which shows no cards
      if (!response.ok) return warn(`This page is out of date: the bus answered ${response.status}.`);
      if (address === location.href && !paused) guarded(() => show(text));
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
export function navigate(changes, { replace = false } = {}) {
  const address = new URL(location);
  if ("card" in changes) changes = { tab: "", since: "", ...changes }; // they were the last card's
  for (const [name, value] of Object.entries(changes)) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  if (address.href !== location.href) history[replace ? "replaceState" : "pushState"](null, "", address);
  return refresh();
}

export function subscribe() {
  let stream;
  let throttled = false;
  let missed = false;

  // Throttle refreshes, so that an open board takes at most a third of the daemon's time.
  async function changed() {
    missed = throttled;
    if (throttled) return;
    throttled = true;
    const began = performance.now();
    await refresh();
    setTimeout(() => {
      throttled = false;
      if (missed) changed();
    }, Math.min(2 * (performance.now() - began), 3000));
  }

  // EventSource cannot send the session's header. Every event means "refresh", so none is parsed.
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

  setInterval(() => document.hidden && changed(), HIDDEN_INTERVAL); // for the count in its title
  document.addEventListener("visibilitychange", connect);
  connect();
}
