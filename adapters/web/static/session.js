// The browser's session. Cookies go to every port of a host, so a second secret is in localStorage.

const ROOT = new URL("..", import.meta.url);
const KEY = `crossbus-session ${ROOT.pathname}`;

export const sessionHeader = () => ["Bus-Session", localStorage.getItem(KEY) ?? ""];

/** `fetch`, with the session's header. */
export function request(address, { headers, ...options } = {}) {
  const session = Object.fromEntries([sessionHeader()]);
  return fetch(address, { cache: "no-store", ...options, headers: { ...headers, ...session } });
}

/** Trades the ticket in a sign-in link for a session, and takes it out of the address bar. Returns false if it is refused. */
export async function signIn() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (!given.has("token")) return true;
  const response = await fetch(new URL("sign-in", ROOT), { method: "POST", body: given.get("token") });
  if (response.status >= 500) throw new Error("The bus is unavailable."); // the link is kept for another try
  if (response.ok) localStorage.setItem(KEY, (await response.json()).session);
  const address = new URL(location.pathname + location.search, location);
  for (const [name, value] of given) address.searchParams.set(name, value);
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
  return response.ok;
}

export async function signOut() {
  await fetch(new URL("sign-out", ROOT), { method: "POST" });
  localStorage.removeItem(KEY);
  location.reload();
}

// Another tab has signed out, or in as someone else.
addEventListener("storage", ({ key, oldValue }) => key === KEY && oldValue && location.reload());

// A link that is pasted into an open tab changes only the fragment, which loads nothing.
addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
