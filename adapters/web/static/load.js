// A browser sends no header when it follows a link, so it gets an empty shell, which this fills.
// Modules that import this one run only after the page has loaded.

import { guarded } from "./deliberate.js";
import { one } from "./dom.js";
import { request, signIn } from "./session.js";

const RETRY = 2000;
const say = (text) => Object.assign(one("#offline"), { textContent: text, hidden: false });

async function load() {
  if (!(await signIn())) one("#link-refused").hidden = false;
  const response = await request(location.href);
  one("#signed-out").hidden = response.status !== 401;
  if (response.status === 401) return new Promise((resolve) => addEventListener("storage", resolve, { once: true }));
  if (response.status === 403) return new Promise(() => response.json().then(({ message }) => say(message)));
  if (!response.ok) throw new Error();
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  guarded(() => one("#signed-out").replaceWith(one("#app", fresh)));
  document.title = fresh.title;
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

while (!one("#app")) {
  try {
    await load();
    one("#offline").hidden = true;
  } catch {
    say("Cannot reach the bus. Trying again…");
    await new Promise((resolve) => setTimeout(resolve, RETRY));
  }
}
